"""Replay exhaustively measured spaces through `at.search`, and compare the strategies.

    python benchmarks/search.py FOLDER --seeds 30 --plot convergence.png

FOLDER holds a .csv or .csv.gz file for each space, with a column for each knob and then `milliseconds`.
An empty time is a config that failed, and a combination with no row is illegal. A run's score is the
optimum's time over the best time that it found.
"""

from __future__ import annotations

import argparse
import csv
import gzip
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from autotune.search import STRATEGIES, search
from schedules.space import Config, Space


@dataclass(frozen=True)
class Replay:
    name: str
    space: Space
    milliseconds: dict[tuple[str | int, ...], float | None]

    @classmethod
    def read(cls, path: Path) -> Replay:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            header, *rows = filter(None, csv.reader(file))
        milliseconds = {
            tuple(int(cell) if cell.isdigit() else cell for cell in cells): float(last) if last else None
            for *cells, last in rows
        }
        columns = zip(header[:-1], zip(*milliseconds, strict=True), strict=True)
        knobs = {name: sorted(set(cells), key=lambda c: (isinstance(c, str), c)) for name, cells in columns}
        space = Space(knobs, lambda config: tuple(config.values()) in milliseconds)
        return cls(path.name.partition(".")[0], space, milliseconds)

    def measure(self, config: Config) -> float:
        milliseconds = self.milliseconds[tuple(config.values())]
        if milliseconds is None:
            raise RuntimeError("this config failed when it was measured")
        return milliseconds / 1000

    def scores(self, strategy: str, seed: int, trials: int) -> np.ndarray:
        """The score after each trial."""
        optimum = min(filter(None, self.milliseconds.values())) / 1000
        speeds = np.zeros(trials)
        for index, trial in enumerate(
            search(self.space, self.measure, trials, strategy=strategy, seed=seed).trials
        ):
            speeds[index] = optimum / trial.seconds if trial.seconds else 0
        return np.maximum.accumulate(speeds)


def plot(curves: dict[str, np.ndarray], path: Path, score: str = "optimum time / best time found") -> None:
    """Draw each strategy's mean score, within two standard errors over the seeds."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for strategy, scores in curves.items():
        by_seed = scores.mean(axis=0)
        mean, error = by_seed.mean(axis=0), 2 * by_seed.std(axis=0) / np.sqrt(len(by_seed))
        trials = np.arange(1, len(mean) + 1)
        axes.plot(trials, mean, label=strategy)
        axes.fill_between(trials, mean - error, mean + error, alpha=0.2)
    axes.set(xlabel="trials", ylabel=score, ylim=(0, 1))
    axes.margins(x=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--plot", type=Path, help="where to save the convergence plot (needs matplotlib)")
    options = parser.parse_args()
    if options.seeds < 1 or options.trials < 2:
        parser.error("expected at least 1 seed and 2 trials")
    paths = sorted([*options.folder.glob("*.csv"), *options.folder.glob("*.csv.gz")])
    if not paths:
        parser.error(f"no .csv or .csv.gz file in {options.folder}")
    replays = list(map(Replay.read, paths))

    half, full = options.trials // 2, options.trials
    curves = {}
    for strategy in options.strategies:
        start = time.process_time()
        curves[strategy] = scores = np.array(
            [[replay.scores(strategy, seed, full) for seed in range(options.seeds)] for replay in replays]
        )
        milliseconds = 1000 * (time.process_time() - start) / scores.size
        table = Table(
            "space", f"{half} trials", f"{full} trials", title=f"{strategy}: {milliseconds:.1f} ms a trial"
        )
        rows = {replay.name: own.mean(axis=0) for replay, own in zip(replays, scores, strict=True)}
        for name, mean in (rows | {"mean": scores.mean(axis=(0, 1))}).items():
            table.add_row(name, f"{mean[half - 1]:.3f}", f"{mean[-1]:.3f}")
        Console(markup=False).print(table)
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
