"""How well the model orders configs drawn at random, on generated workloads that no model has seen.

    python -m benchmarks.ranking --workloads 60

Each workload's configs are timed in turn, and then again by another process, which gives the ceiling.
"""

from __future__ import annotations

import argparse
import itertools
from contextlib import closing

import numpy as np

from autotune.cli.model import print_evaluations
from autotune.measure.measurer import Measurer
from autotune.measure.protocol import Effort, Job
from autotune.model import store, workloads
from autotune.model.ranking import speeds
from autotune.runtime import devices
from autotune.tuning.verdicts import speedup
from cost_model.evaluation import summarise
from schedules import templates
from schedules.space import Config

RACE = Effort(least_rounds=3, most_rounds=5, seconds=0.6)


def measured(measurer: Measurer, job: Job, configs: list[Config]) -> np.ndarray:
    samples = measurer.race(job, configs, RACE)
    found = np.array([speedup(rounds, samples[0]) for rounds in samples])
    return found / found.max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=devices.canonical_name, default="cpu")
    parser.add_argument("--workloads", type=int, default=60)
    parser.add_argument("--configs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1, help="the shipped logs have seeds 0 and 2")
    options = parser.parse_args()
    target, predicted, repeated = devices.device(options.device).target(), [], []
    with closing(Measurer()) as first, closing(Measurer()) as second:
        for _, job in itertools.islice(workloads.jobs(options.device, options.seed), options.workloads):
            configs = templates.space(job.workload, target).sample(options.configs, job.workload.elements)
            rows = [templates.features(job.workload, target, config) for config in configs]
            truth = measured(first, job, configs)
            predicted.append((np.array(speeds(store.current(job.workload, target), rows)), truth))
            repeated.append((measured(second, job, configs), truth))
    print_evaluations({"model": summarise(predicted), "second process": summarise(repeated)})


if __name__ == "__main__":
    main()
