"""How a long reduction is cut up: into runs of steps within a thread, and into phases between launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from schedules.passes import Pass

RUN_STEPS = 32
PARTIAL_BYTES = 8  # room for a partial result of any type


def most_steps(steps: int) -> int:
    """Round a number of steps up, so coarsely that most lengths share their code."""
    return next(bound for bound in (RUN_STEPS << levels for levels in (0, 4, 12, 36)) if steps <= bound)


class Phase(NamedTuple):
    """One launch. Where lines are cut into parts, phase n runs pass n and finds earlier ones in memory."""

    number: int | None  # None if the one launch runs every pass
    walks: bool = True  # or else it only merges the parts, and stores a value for each line

    @property
    def function(self) -> str:
        return "kernel" if self.number is None else f"phase_{self.number}"


def phases(passes: Sequence[Pass], split: bool) -> list[Phase]:
    reducing = sum(bool(one.reductions) for one in passes)
    if not split or not reducing:
        return [Phase(None)]
    return [Phase(number, walks=number < len(passes)) for number in range(reducing + 1)]
