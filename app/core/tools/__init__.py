"""Tool calls: what the model is shown, which calls it makes, and the text around them."""
