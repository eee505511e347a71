"""Data-parallel training, through the framework's own distribution strategy."""

from contextlib import AbstractContextManager

from migan_keras.backend import backend
from migan_keras.backend.protocol import Cluster

__all__ = ["Cluster", "all_devices"]


def all_devices() -> AbstractContextManager[Cluster]:
    """Returns a scope in which to build and fit a model on every device.

    On TensorFlow, several machines join through `TF_CONFIG`. Enter the scope before anything else
    initialises a device.

    Returns:
        A context manager. It yields a `Cluster` with `replicas`, `processes` and `is_chief`.

    Example:

    >>> with mk.distribution.all_devices():  # doctest: +SKIP
    ...     mk.from_recipe("gaussians_gan").fit(mk.load_data("gaussians"))
    """
    return backend.distribute_over_devices()
