"""Measure generated workloads for a model to learn from, as fast as the device allows."""

from __future__ import annotations

import gzip
import itertools
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random

from autotune.log.record import Record, Setting, key, logged_target
from autotune.measure.measurer import Measurer, TuningError
from autotune.measure.protocol import Job
from autotune.model import corpus, store, workloads
from autotune.model.batches import Batches
from autotune.model.ranking import ranked, speeds
from autotune.runtime import devices
from cost_model.dataset import ESTIMATE
from cost_model.transfer import TransferModel
from schedules import templates
from schedules.space import Config
from schedules.target import CpuTarget, Target
from schedules.workload import Workload

#: Different kernels for each workload: random ones, the guide's choices, and neighbours of its favourite and
#: of the default.
_RANDOM, _PREDICTED, _NEAR = 16, 5, 7
#: The deviation of the noise that is put on a neighbour's predicted speed, so that the model's blind spots
#: get trials too.
_CHANCE = 0.15
#: On a CPU, each brings this many configs that run the same code, and so cost no compiling.
_SIBLINGS = 1
#: One workload in so many is timed twice, to show how far two measurements agree.
_REPEATED = 5
#: The guiding model is trained again whenever the workloads have grown by this factor.
_GROWTH, _FEWEST_WORKLOADS, _GUIDE_ROUNDS = 1.5, 16, 120
#: A config is passed over if it looks slower than this, and also so many times slower than the default.
_SLOW_SECONDS, _SLOW_FACTOR = 1e-3, 3
#: After so many workloads in a row that could not be measured, the fault is not theirs.
_PATIENCE = 5
#: Each holds its arrays on the device, and this many compile as fast as one device can time.
_MOST_CHILDREN = 14


def log_name(target: Target) -> str:
    words = f"{target.name} {target.isa.cpu}" if isinstance(target, CpuTarget) else target.name
    return "-".join([corpus.kind_of(target), *re.findall(r"[a-z0-9]+", words.lower())]) + ".jsonl.gz"


class Collection:
    """Adds workloads to this machine's log in a folder, passing over those that are there.

    A child process for each core compiles, and they take turns to time what they have.
    """

    def __init__(self, device: str, folder: Path, seed: int, tell: Callable[[str], object]) -> None:
        self._target = devices.device(device).target()
        self._path, self._tell = folder / log_name(self._target), tell
        folder.mkdir(parents=True, exist_ok=True)
        self._trials = corpus.read(store.logs_in(folder, corpus.kind_of(self._target)))
        self._taken = {own.setting for own in self._trials}
        self._jobs = workloads.jobs(device, seed)
        self._guide: TransferModel | None = None
        self._guide_workloads = 0
        self._deadline = 0.0
        self._state_lock, self._device_lock = threading.Lock(), threading.Lock()
        self._meeting = threading.Barrier(1)

    def run(self, seconds: float, children: int | None = None) -> None:
        self._deadline = time.monotonic() + seconds
        cores = self._target.threads if isinstance(self._target, CpuTarget) else (os.cpu_count() or 1) - 2
        children = children or min(max(cores, 1), _MOST_CHILDREN)
        self._meeting = threading.Barrier(children if isinstance(self._target, CpuTarget) else 1)
        with ThreadPoolExecutor(children) as pool:
            try:
                for work in [pool.submit(self._work) for _ in range(children)]:
                    work.result()
            finally:
                self._deadline = 0.0  # the others stop too, and log what they have

    def _work(self) -> None:
        misses = 0
        with ExitStack() as stack:
            stack.callback(self._meeting.abort)
            measurer = stack.enter_context(closing(Measurer()))
            while time.monotonic() < self._deadline:
                batches = self._next(measurer)
                try:
                    measurer.prepare(batches.job)
                    self._retrain()
                    self._measure(batches)
                    misses = 0
                except TuningError as error:
                    misses += 1
                    if misses == _PATIENCE:
                        raise
                    self._tell(f"passed over {batches.label}: {error}")
                self._keep(batches.records)

    def _next(self, measurer: Measurer) -> Batches:
        with self._state_lock:
            label, job = next(pair for pair in self._jobs if self._setting(pair[1]) not in self._taken)
            self._taken.add(self._setting(job))
        return Batches(job, label, self._target, measurer, self._turn)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A CPU is both the compiler and the device, so there all stop compiling until all have timed."""
        with suppress(threading.BrokenBarrierError):  # one has finished
            self._meeting.wait()
        try:
            with self._device_lock:
                yield
        finally:
            with suppress(threading.BrokenBarrierError):
                self._meeting.wait()

    def _setting(self, job: Job) -> Setting:
        return Setting(job.workload, logged_target(self._target), templates.REVISION, job.cache)

    def _retrain(self) -> None:
        with self._state_lock:
            trials = list(self._trials)
            if len(trials) < max(_GROWTH * self._guide_workloads, _FEWEST_WORKLOADS):
                return
            self._guide_workloads = len(trials)
        self._guide = store.train(trials, rounds=_GUIDE_ROUNDS)

    def _measure(self, batches: Batches) -> None:
        workload = batches.job.workload
        random = Random(key(workload))
        wanted = self._proposals(batches, random)
        siblings = [other for config in wanted for other in self._siblings(workload, config, random)]
        batches.measure([*wanted, *siblings], twice=random.randrange(_REPEATED) == 0)

    def _proposals(self, batches: Batches, random: Random) -> list[Config]:
        """The guide's own choices show it where it hopes for too much."""
        workload = batches.job.workload
        space = templates.space(workload, self._target)

        def first(configs: Sequence[Config], count: int) -> list[Config]:
            fresh = (c for c in configs if batches.is_new(c) and not self._is_slow(workload, c))
            return list(itertools.islice(fresh, count))

        best = [config for config, _ in ranked(self._guide, workload, self._target)]
        near = [other for config in (best[0], batches.default) for other in space.neighbours(config)]
        guesses = speeds(self._guide, [templates.features(workload, self._target, config) for config in near])
        hopes = [speed * random.lognormvariate(0, _CHANCE) for speed in guesses]
        return [
            *first(space.sample(6 * _RANDOM, random.getrandbits(32)), _RANDOM),
            *first([best[3**n - 1] for n in range(int(math.log(len(best), 3)) + 1)], _PREDICTED),
            *first([near[n] for n in sorted(range(len(near)), key=lambda n: -hopes[n])], _NEAR),
        ]

    def _siblings(self, workload: Workload, config: Config, random: Random) -> list[Config]:
        if not isinstance(self._target, CpuTarget):
            return []
        own = templates.schedule(workload, self._target, config, specialised=True)
        others = templates.space(workload, self._target).neighbours(config)
        random.shuffle(others)
        schedules = ((c, templates.schedule(workload, self._target, c, specialised=True)) for c in others)
        found = (c for c, other in schedules if other.variant == own.variant and other != own)
        return list(itertools.islice(found, _SIBLINGS))

    def _is_slow(self, workload: Workload, config: Config) -> bool:
        row = templates.features(workload, self._target, config)
        return row["estimated_seconds"] > _SLOW_SECONDS and row[ESTIMATE] > _SLOW_FACTOR

    def _keep(self, records: list[Record]) -> None:
        """A workload is one gzip member, written at one stroke, so an interruption leaves a sound file."""
        if not records:
            return
        member = gzip.compress(b"".join(record.to_line() for record in records), mtime=0)
        (trials,) = corpus.gather(records)
        with self._state_lock:
            with self._path.open("ab", buffering=0) as file:
                file.write(member)
            self._trials.append(trials)
            count = sum(len(own.configs) for own in self._trials)
            speedup = 1 / min(filter(None, trials.costs), default=math.nan)
            self._tell(f"{len(self._trials)} workloads, {count} trials: {speedup:.2f}x on {records[0].label}")
            for record in records:
                if record.error:
                    self._tell(f"  {record.status} with {record.config}: {record.error}")
