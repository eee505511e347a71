"""GAN implementations without migan-keras. Each module has a `Trainer` for a worker process."""
