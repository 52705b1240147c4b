"""Fit the polynomials of schedules.lowering.maths, and print the module that holds them.

python tools/fit_polynomials.py > schedules/lowering/maths/coefficients.py
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

import numpy as np
from mpmath import mp, mpf

mp.dps = 60
GRID_POINTS = 600
EXCHANGES = 16
PIECES = 32
PIECES_PER_UNIT = 6


Function: TypeAlias = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    identity: str
    function: Function  # what P stands for
    weight: Function  # what an error in P is multiplied by in the result
    float32: tuple[int, float, float]  # the degree, and the ends of the range
    float64: tuple[int, float, float]


FITS = {
    "EXP2": Fit(
        "2^x = 1 + x·P(x)",
        lambda x: (2**x - 1) / x,
        lambda x: x,
        float32=(4, 0, 1),
        float64=(9, 0, 1),
    ),
    "EXP": Fit(
        "e^x = 1 + x + x²·P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / abs(mp.expm1(x)),
        float32=(4, -0.347, 0.347),
        float64=(9, -0.347, 0.347),
    ),
    "ATANH": Fit(
        "2·atanh(s) = 2s + ⅔s³ + s⁵·P(x), where x = s²",
        lambda x: (2 * mp.atanh(mp.sqrt(x)) / mp.sqrt(x) - 2 - 2 * x / 3) / x**2,
        lambda x: x**2 / 2,
        float32=(2, 0, 0.0295),
        float64=(6, 0, 0.0295),
    ),
    "ERF": Fit(
        "erf(s) = s + s·P(x), where x = s²",
        lambda x: mp.erf(mp.sqrt(x)) / mp.sqrt(x) - 1,
        lambda x: mp.sqrt(x) / mp.erf(mp.sqrt(x)),
        float32=(5, 0, 1),
        float64=(11, 0, 1),
    ),
    "ERFC": Fit(
        "erfc(1 + x) = 2^P(x)",
        lambda x: mp.log(mp.erfc(1 + x), 2),
        lambda x: mp.ln2 * mp.erfc(1 + x),
        float32=(5, 0, 3),
        float64=(16, 0, 5),
    ),
    "NORMAL_TAIL": Fit(
        "Φ(-x) = 2^P(x)",
        lambda x: mp.log(mp.ncdf(-x), 2),
        lambda x: mp.ln2 * mp.ncdf(-x),
        float32=(5, 0, 6),
        float64=(20, 0, 8.5),
    ),
}


def remez(
    function: Function, weight: Function, degree: int, low: float, high: float
) -> tuple[list[mpf], mpf]:
    """The coefficients with the least greatest weighted error on a grid, and that error."""
    grid = [low + (high - low) * mp.sinpi(mpf(i + 0.5) / GRID_POINTS / 2) ** 2 for i in range(GRID_POINTS)]
    values, weights = [function(x) for x in grid], [weight(x) for x in grid]
    peaks = [GRID_POINTS * (2 * i + 1) // (2 * degree + 4) for i in range(degree + 2)]
    for _ in range(EXCHANGES):
        rows = [
            [*(grid[i] ** power for power in range(degree, -1, -1)), (-1) ** turn / weights[i]]
            for turn, i in enumerate(peaks)
        ]
        *coefficients, _ = mp.lu_solve(rows, [values[i] for i in peaks])
        errors = [
            (mp.polyval(coefficients, x) - y) * w for x, y, w in zip(grid, values, weights, strict=True)
        ]
        runs = groupby(range(GRID_POINTS), [error > 0 for error in errors].__getitem__)
        sizes = [abs(error) for error in errors]
        peaks = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(peaks) > degree + 2:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
    return coefficients, max(sizes)


def main() -> None:
    print('"""Minimax polynomials, highest power first, as tools/fit_polynomials.py prints them."""\n')
    print("from schedules.dtypes import DType")
    for name, fit in FITS.items():
        print(f"\n#: {fit.identity}\n{name} = {{")
        for kind, (degree, low, high) in ((np.float32, fit.float32), (np.float64, fit.float64)):
            coefficients, error = remez(fit.function, fit.weight, degree, low, high)
            print(f"    DType.{kind.__name__.upper()}: (  # {low} ≤ x ≤ {high}, error {float(error):.1e}")
            for coefficient in coefficients:
                print(f"        {kind(coefficient)!s},")
            print("    ),")
        print("}")

    print(f"\nPIECES_PER_UNIT = {PIECES_PER_UNIT}\n")
    print("#: Φ(-x) = P(x) in float32, by the piece nearest to x·PIECES_PER_UNIT. The last has no end.")
    print("NORMAL_TAIL_PIECES = (")
    for piece in range(PIECES - 1):
        ends = max(piece - 0.5, 0) / PIECES_PER_UNIT, (piece + 0.5) / PIECES_PER_UNIT
        coefficients, _ = remez(lambda x: mp.ncdf(-x), lambda _: 1, 3, *ends)
        print(f"    ({', '.join(str(np.float32(coefficient)) for coefficient in coefficients)}),")
    print("    (0.0, 0.0, 0.0, 0.0),\n)")


if __name__ == "__main__":
    main()
