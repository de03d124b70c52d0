"""What labelled rows teach an extraction: examples to show, fields to set free, and confidence."""
