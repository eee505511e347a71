"""Errors, configuration, file output, hashing, logging and plotting, independent of models."""
