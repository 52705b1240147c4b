"""How large an expression may be. Past a limit it is refused at once, before anything is compiled."""

from __future__ import annotations

from typing import NamedTuple, NoReturn


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, count: int) -> None:
        if count > self.most:
            self.refuse()

    def refuse(self) -> NoReturn:
        raise ValueError(f"the expression is past the limit of {self.most:,} {self.unit}") from None


CHARACTERS = Limit(10_000, "characters")
NESTING = Limit(64, "levels of nesting")
DEPTH = Limit(500, "operations in one chain")
OPERATIONS = Limit(2_000, "operations in one kernel")
ARRAYS = Limit(64, "arrays")
INTEGER_BITS = Limit(1_024, "bits in an integer")
