"""The options of `compile`, and the names of the passes that they can switch off."""

from collections.abc import Iterable
from dataclasses import dataclass

from jitfuse.base.rules import Rule

SWITCHES = frozenset(
    {
        "callbacks",
        "chains",
        "common_subexpressions",
        "compaction",
        "convolutions",
        "direct_checks",
        "direct_convolutions",
        "frozen_work",
        "fusion",
        "gathered_products",
        "gemm",
        "independent_turns",
        "late_guards",
        "nests",
        "onednn",
        "packages",
        "post_ops",
        "relabel_outputs",
        "selection",
        "short_rows",
        "simplify",
        "sliding_windows",
        "split_depth",
        "step_aside",
        "speculation",
        "sweeps",
        "symbolic_sizes",
        "tables",
        "time_tiles",
        "translation",
        "unused_fills",
        "winograd",
        "wrappers",
        "zero_skipping",
    }
)

DEVICES = ("cpu", "cuda")
_FOR_CPUS = frozenset({"compaction", "direct_convolutions", "gemm", "onednn", "sweeps", "tables", "time_tiles"})


@dataclass(frozen=True)
class Options:
    strict: bool = False
    fastmath: bool = False
    disable: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = ()  # those that are not disabled
    device: str = "cpu"

    def enabled(self, switch: str) -> bool:
        assert switch in SWITCHES, switch
        return switch not in self.disable and not (self.is_for_gpu and switch in _FOR_CPUS)

    @property
    def is_for_gpu(self) -> bool:
        return self.device == "cuda"


def _checked_rules(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    rules = list(rules) if isinstance(rules, Iterable) else rules
    if not isinstance(rules, list) or not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError(f"rules must be a list of jitfuse.Rule, not {rules!r}")
    if clashes := [rule.name for rule in rules if rule.name in SWITCHES]:
        raise ValueError(f"rule {clashes[0]!r} has the name of a pass; give it another with name=")
    return tuple(rules)


def checked_options(
    strict: bool, fastmath: bool, disable: Iterable[str], rules: Iterable[Rule] = (), device: str = "cpu"
) -> Options:
    if not isinstance(device, str) or device not in DEVICES:
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}; CUDA_VISIBLE_DEVICES chooses among GPUs')
    for name, value in (("strict", strict), ("fastmath", fastmath)):
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    if isinstance(disable, str) or not isinstance(disable, Iterable):
        raise TypeError(f"disable must be a set of names, such as {{'fusion'}}, not {disable!r}")
    names, rules = frozenset(disable), _checked_rules(rules)
    known = SWITCHES | {rule.name for rule in rules}
    if unknown := sorted(map(repr, names - known)):
        raise ValueError(f"disable holds {', '.join(unknown)}; the names are {', '.join(sorted(known))}")
    return Options(strict, fastmath, names, tuple(rule for rule in rules if rule.name not in names), device)
