"""Chat templates: how a prompt is rendered, and how a model writes tool calls and reasoning."""
