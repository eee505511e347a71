"""Evaluation reports: `mk.evaluate` and `mk.compare`."""
