"""Time predicted configs beside tuned and default ones, on generated workloads that no model has seen.

    python -m benchmarks.prediction --workloads 20

Each is tuned in a log of its own. Then the three configs are timed in turn.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from autotune.measure.measurer import Measurer
from autotune.measure.protocol import Effort, Job
from autotune.model import workloads
from autotune.model.prediction import predict
from autotune.runtime import devices
from autotune.tuning.tuner import Tuner
from autotune.tuning.verdicts import speedup

RACE = Effort(least_rounds=11, most_rounds=41, seconds=0.5)


def compare(label: str, job: Job, trials: int) -> tuple[float, float]:
    """The predicted config's time and the default's, over the tuned one's."""
    predicted = predict(job.workload, devices.device(job.device).target())
    if predicted is None:
        raise SystemExit("there is no model for this kind of device: run `autotune model collect`")
    with closing(Measurer()) as measurer, tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        log.touch()
        tuner = Tuner(job, label, log, measurer, "xgboost", 0)
        for _ in range(trials):
            tuner.trial()
        tuned, ours, default = measurer.race(job, [tuner.finish().config, predicted, tuner.default], RACE)
    return speedup(tuned, ours), speedup(tuned, default)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=devices.canonical_name, default="cpu")
    parser.add_argument("--workloads", type=int, default=20)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1, help="the shipped logs have seeds 0 and 2")
    options = parser.parse_args()
    print("predicted  default  (time over tuned)")
    results = []
    for label, job in itertools.islice(workloads.jobs(options.device, options.seed), options.workloads):
        results.append(compare(label, job, options.trials))
        print("{:9.2f}{:9.2f}".format(*results[-1]), "", label, flush=True)
    means = map(statistics.geometric_mean, zip(*results, strict=True))
    print("{:9.2f}{:9.2f}".format(*means), " geometric mean")


if __name__ == "__main__":
    main()
