"""Recipes: validated settings that build a compiled model."""

from migan_keras.recipes.recipe import (
    ZOO_DIRECTORY,
    Recipe,
    from_recipe,
    list_recipes,
    load_recipe,
    parse_recipe,
)

__all__ = ["ZOO_DIRECTORY", "Recipe", "from_recipe", "list_recipes", "load_recipe", "parse_recipe"]
