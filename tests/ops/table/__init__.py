"""A table for each family of definitions. `CASES` has them all, by name."""

import importlib
import pkgutil

CASES = {
    f"{module.name}-{number}-line{getattr(getattr(case.function, '__code__', None), 'co_firstlineno', 0)}": case
    for module in pkgutil.iter_modules(__path__)
    for number, case in enumerate(getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ()))
}
