"""The functions and methods that a translated loop may call. Importing a family registers it."""

from jitfuse.translate.library import builtins, creation, draws, maths, products, reductions, searching

__all__ = ["builtins", "creation", "draws", "maths", "products", "reductions", "searching"]
