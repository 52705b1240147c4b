"""Fit the rates in schedules/cpu/rates.py to the shipped CPU logs, and print them.

    python tools/fit_rates.py [LOG ...]

Only the proportions between the configs of one workload are fitted. The rate of a call is held, and sets the
scale: it is chosen so that estimates match the logged times in the median.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from autotune.model import corpus, store
from schedules.cpu import rates
from schedules.cpu.features import describe

#: An error of more than this, in the logarithm of a time, counts less than its square.
OUTLIER = 0.05
#: The weight that holds a rate to its present value, for those that the logs say little about.
INERTIA = 0.15


def fit(logged: list[corpus.Trials], column: int) -> dict[str, float]:
    names = [name for table in rates.TABLES for name in table]
    tables = np.array([[name in table for table in rates.TABLES] for name in names])
    start = np.log([both[column] for table in rates.TABLES for both in table.values()])
    rows = [
        (number, np.log(cost), row["is_interleaved"], *map(counts.__getitem__, names))
        for number, trials in enumerate(logged)
        if rates.column(trials.setting.target.isa) == column
        for config, cost in zip(trials.configs, trials.costs, strict=True)
        if cost
        for row, counts in [describe(trials.setting.workload, trials.setting.target, config)]
    ]
    table = np.array(rows, float)
    groups, measured, is_interleaved, counts = table[:, 0].astype(int), table[:, 1], table[:, 2], table[:, 3:]
    weights = np.where(np.array(names) == "call", 100, INERTIA)

    def errors(logarithms: np.ndarray) -> np.ndarray:
        sums = counts @ (tables * np.exp(logarithms)[:, None])
        error = np.log(rates.combined(*sums.T, is_interleaved)) - measured
        means = np.bincount(groups, error) / np.bincount(groups).clip(1)
        return np.concatenate([error - means[groups], weights * (logarithms - start)])

    found = least_squares(errors, start, loss="soft_l1", f_scale=OUTLIER, ftol=1e-4)
    return {name: float(f"{rate:.2g}") for name, rate in zip(names, np.exp(found.x), strict=True)}


if __name__ == "__main__":
    logged = corpus.read(list(map(Path, sys.argv[1:])) or store.logs_in(store.SHIPPED_LOGS, "cpu"))
    narrow, wide = (fit(logged, column) for column in range(2))
    for title, own in zip(("FIXED", "COMPUTE", "MEMORY"), rates.TABLES, strict=True):
        print(f"{title} = { ({name: (narrow[name], wide[name]) for name in own}) }")
