"""What a chip can spare for a model, and what a model needs there."""

import math
from dataclasses import dataclass, field

from signbit.compiler.codegen.chips import Chip, find_chip
from signbit.errors import require
from signbit.export.footprint import parse_size

RESOURCES = {"flash": "flash", "ram": "RAM", "instructions": "instructions"}  # with their titles
DEFAULT_EFFORT = 4.0

Needs = dict[str, int]  # by resource. Instructions are known on microcontrollers only.


@dataclass(frozen=True)
class Budget:
    """Limits on a model for a `target`, in numbers or in text such as "32K".

    >>> Budget("cortex-m4", flash="32K", ram="8K", instructions="1M")

    K is 1,024 bytes or 1,000 instructions. The search trains for at most `effort` times the
    recipe's epochs in all.
    """

    target: str
    flash: int | str | None = None
    ram: int | str | None = None
    instructions: int | str | None = None
    float_abi: str | None = None
    effort: float = DEFAULT_EFFORT

    chip: Chip = field(init=False, repr=False)
    limits: Needs = field(init=False, repr=False)

    def __post_init__(self) -> None:
        given = {
            "flash": parse_size(self.flash, "flash"),
            "ram": parse_size(self.ram, "RAM"),
            "instructions": parse_size(self.instructions, "instructions", thousand=1000),
        }
        limits = {resource: most for resource, most in given.items() if most is not None}
        object.__setattr__(self, "limits", limits)
        object.__setattr__(self, "chip", find_chip(self.target, self.float_abi))
        require(limits, "a budget needs at least one of --flash, --ram and --instructions.")
        require(
            "instructions" not in limits or self.chip.target.is_microcontroller,
            f"instructions are predicted for microcontrollers, and {self.target} is none.",
        )
        require(1 <= self.effort <= 100, f"effort must be from 1 to 100, not {self.effort}.")

    def settings(self) -> dict[str, object]:
        """All that decides a search, as plain values that do not depend on spelling."""
        limits = {resource: self.limits.get(resource) for resource in RESOURCES}
        return {**vars(self.chip), **limits, "effort": self.effort}

    def share(self, needs: Needs) -> float:
        """How much of the tightest limit they take. They fit if that is 1 or less."""
        return max(
            needs[resource] / most if most else math.inf for resource, most in self.limits.items()
        )

    def fits(self, needs: Needs) -> bool:
        """Whether they are within every limit."""
        return self.share(needs) <= 1

    def raised_to(self, needs: Needs) -> str:
        """The options of the nearest budget that they fit."""
        return " ".join(f"--{name} {max(most, needs[name])}" for name, most in self.limits.items())


def budget_differences(stored: dict[str, object] | None, budget: Budget | None) -> list[str]:
    """In words, what has changed since a checkpoint `stored` the settings of its budget."""
    if stored is None or budget is None:
        return [] if stored is budget else [f"the run began with {'a' if stored else 'no'} budget"]
    return [
        f"{key} was {stored[key]!r} and is now {now!r}"
        for key, now in budget.settings().items()
        if stored[key] != now
    ]
