"""Network families: the layers between a network's inputs and its output head.

In the built-in families, the order in which layers are constructed determines their names and
their initial weights for a seed. Checkpoints store weights in layer order.
"""

from migan_keras.networks.families.base import Family, LayerConfig
from migan_keras.networks.families.registry import get_family, list_families, register_family

__all__ = ["Family", "LayerConfig", "get_family", "list_families", "register_family"]
