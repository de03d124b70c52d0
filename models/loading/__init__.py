"""From a checkpoint to a runner that has been checked against the stock model."""
