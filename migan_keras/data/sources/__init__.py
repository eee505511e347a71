"""Loaders for directories, TFDS names, array files and synthetic data."""
