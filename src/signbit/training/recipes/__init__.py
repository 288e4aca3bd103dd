"""Training recipes. Reading and checking one needs no torch."""

from signbit.training.recipes.recipe import Recipe, names, parse_changes, text_of

__all__ = ["Recipe", "names", "parse_changes", "text_of"]
