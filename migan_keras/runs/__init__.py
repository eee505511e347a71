"""Training runs: `train`, its arguments, its callbacks and its directory."""
