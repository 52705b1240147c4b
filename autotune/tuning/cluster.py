"""Tuning on a Dask cluster: one task for each workload. Placing tasks, and recovering them, is Dask's job."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import tempfile
import uuid
import zlib
from collections import Counter, defaultdict
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NamedTuple

import distributed
from filelock import FileLock

from autotune.log import reading, writing
from autotune.log.record import Record, Setting, winners
from autotune.measure.measurer import TuningError
from autotune.measure.protocol import Job
from autotune.tuning.budget import Budget
from autotune.tuning.session import Outcome, Progress, Report, Session, run_here
from autotune.tuning.standings import Standings

_WAIT_SECONDS = 30
_dask: Any = distributed  # it has few type annotations

#: The lines that a task logged, and then the winner's line or why there is none.
_Result = tuple[list[bytes], bytes | TuningError]


class _Errand(NamedTuple):
    """All that a worker needs. It shares no files with the client."""

    job: dict[str, Any]
    label: str
    budget: Budget
    strategy: str
    seed: int | None
    history: bytes  # a log to carry on from
    topic: str  # where to post each trial


def run_on_cluster(address: str, session: Session, progress: Report) -> dict[Job, Outcome | TuningError]:
    """Each record joins this machine's log as it arrives, under the hardware of the worker that made it."""
    # Dask logs a traceback for each failure that also comes back as an exception.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        _dask.comm.get_address_host_port(address.strip(), strict=False)
    except ValueError:
        raise ValueError(f"expected an address such as tcp://127.0.0.1:8786, got {address!r}") from None
    # Its blocking client would hang for a minute at exit, after a bad address or an interruption.
    return asyncio.run(_run(address.strip(), session, progress))


async def _run(address: str, session: Session, progress: Report) -> dict[Job, Outcome | TuningError]:
    known = reading.read(session.log).records
    lenders, inbox, topic = winners(known), _Inbox(session, progress), f"autotune-{uuid.uuid4()}"
    arrivals: asyncio.Queue[Any] = asyncio.Queue()  # lines of the log, and finished futures
    async with _dask.Client(address, asynchronous=True, set_as_default=False) as client:
        try:
            await client.wait_for_workers(1, _WAIT_SECONDS)
        except TimeoutError:
            raise TuningError(f"the scheduler at {address} has no workers: start `dask worker`") from None
        client.subscribe_topic(topic, lambda event: arrivals.put_nowait(event[1]))
        hosts = {worker.rpartition(":")[0] for worker in await client.nthreads()}
        jobs = {}
        for job, budget in _shares(session, len(hosts)).items():
            history = [record for record in known if record.setting.workload == job.workload]
            history += [record for record in lenders if record.setting.workload != job.workload]
            lines = b"".join(map(Record.to_line, history))
            errand = _Errand(
                job.to_json(), session.labels[job], budget, session.strategy, session.seed, lines, topic
            )
            future = asyncio.gather(client.submit(_tune, errand, pure=False), return_exceptions=True)
            future.add_done_callback(arrivals.put_nowait)
            jobs[future] = job
        outcomes: dict[Job, Outcome | TuningError] = {}
        while len(outcomes) < len(jobs):
            if isinstance(arrival := await arrivals.get(), bytes):
                inbox.add(arrival)
            else:
                outcomes[jobs[arrival]] = inbox.conclude(arrival.result()[0], session.labels[jobs[arrival]])
    return outcomes


def _shares(session: Session, hosts: int) -> dict[Job, Budget]:
    """Workers do not confer, so the budget is divided beforehand: half evenly, and half by promise.

    The n-th trial gains about 1/n² of a workload's time, so n goes as the root of that time.
    """
    budget, count = session.budget, len(session.calls)
    weights = {job: math.sqrt(calls * job.workload.bytes_moved) or 1 for job, calls in session.calls.items()}
    total, shares = sum(weights.values()), {}
    for job in sorted(weights, key=weights.__getitem__, reverse=True):
        share = (1 / count + weights[job] / total) / 2
        trials = budget.trials and (max(int(budget.trials * share), 1) if budget.is_shared else budget.trials)
        shares[job] = Budget(trials, budget.seconds and budget.seconds * min(share * hosts, 1))
    return shares


class _Inbox:
    """A trial comes twice, in either order: when it is made, and with its task's result."""

    def __init__(self, session: Session, progress: Report) -> None:
        self._session, self._progress = session, progress
        self._records: dict[bytes, Record] = {}
        self._standings: dict[Setting, Standings] = defaultdict(Standings)

    def add(self, line: bytes) -> Record:
        if line not in self._records:
            record = self._records[line] = Record.from_line(line)
            writing.append(self._session.log, [record])
            if record.role == "trial":
                self._standings[record.setting].add(record)
                done = sum(standings.count for standings in self._standings.values())
                total = self._session.budget.total_trials(len(self._session.calls))
                self._progress(Progress(record, self._standings[record.setting].best, done, total))
        return self._records[line]

    def conclude(self, result: _Result | BaseException, label: str) -> Outcome | TuningError:
        if isinstance(result, CancelledError | asyncio.CancelledError):
            return TuningError("the connection to the scheduler was lost")
        if isinstance(result, BaseException):
            return TuningError(f"{label} failed on a worker: {type(result).__name__}: {result}")
        lines, ending = result
        statuses = Counter(record.status for record in map(self.add, lines) if record.role == "trial")
        return ending if isinstance(ending, TuningError) else Outcome(Record.from_line(ending), statuses)


def _tune(errand: _Errand) -> _Result:
    """What a worker runs."""
    job, worker = Job.from_json(errand.job), _dask.get_worker()

    def post(progress: Progress) -> None:
        worker.log_event(errand.topic, progress.trial.to_line())
        if worker.state.tasks[worker.get_current_task()].state == "cancelled":
            raise CancelledError  # the client has gone, and Dask cannot stop a running task

    with _lock(job.device), tempfile.TemporaryDirectory(prefix="autotune-") as folder:
        log = Path(folder, "log.jsonl")
        log.write_bytes(errand.history)
        session = Session({job: errand.label}, {job: 1}, errand.budget, errand.strategy, errand.seed, log)
        outcome = run_here(session, post)[job]
        lines = log.read_bytes()[len(errand.history) :].splitlines(keepends=True)
    return lines, outcome if isinstance(outcome, TuningError) else outcome.winner.to_line()


def _lock(device: str) -> FileLock:
    """One measurement at a time on a host's CPU, or on a GPU. A worker that dies lets go of it at once."""
    kind, _, index = device.partition(":")
    if index and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        index = "".join(visible.split(",")[int(index) :][:1]).strip()
    name = f"autotune-{os.getuid()}-{kind}-{zlib.crc32(index.encode()):x}.lock"
    return FileLock(Path(tempfile.gettempdir(), name))
