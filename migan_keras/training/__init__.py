"""The parts of the training step: gradients, state, optimizers and metrics."""
