"""The `castwell` command."""
