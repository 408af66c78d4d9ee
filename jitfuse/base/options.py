from collections.abc import Iterable
from dataclasses import dataclass

SWITCHES = frozenset({"common_subexpressions", "fusion", "gemm", "onednn", "post_ops", "simplify", "step_aside"})


@dataclass(frozen=True)
class Options:
    strict: bool = False
    fastmath: bool = False
    disable: frozenset[str] = frozenset()

    def enabled(self, switch: str) -> bool:
        assert switch in SWITCHES, switch
        return switch not in self.disable


def checked_options(strict: bool, fastmath: bool, disable: Iterable[str]) -> Options:
    for name, value in (("strict", strict), ("fastmath", fastmath)):
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    if isinstance(disable, str) or not isinstance(disable, Iterable):
        raise TypeError(f"disable must be a set of names, such as {{'fusion'}}, not {disable!r}")
    names = frozenset(disable)
    if unknown := sorted(map(repr, names - SWITCHES)):
        raise ValueError(f"disable holds {', '.join(unknown)}; the names are {', '.join(sorted(SWITCHES))}")
    return Options(strict, fastmath, names)
