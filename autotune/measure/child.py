"""The measuring process. It answers requests on its standard input until that closes."""

from __future__ import annotations

import ctypes
import faulthandler
import json
import resource
import signal
import sys
from typing import Any

from autotune.measure import timing
from autotune.measure.checking import Checker
from autotune.measure.protocol import REPLY, Effort, Failure, Job, Rounds
from autotune.measure.rigs import rig_for
from schedules import templates
from schedules.space import Config

_PR_SET_PDEATHSIG = 1


class Station:
    """One job's arrays, and the kernels that have passed their check on them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._rig = rig_for(job.device, job.threads)
        self._checker = Checker(self._rig, job.workload, job.scalars)
        self._kernels: dict[str, timing.Kernel] = {}
        self._unchecked: dict[str, timing.Kernel] = {}

    def race(self, configs: list[Config], effort: Effort) -> list[Rounds]:
        kernels = [self._kernel(config) for config in configs]
        # Only the last race's kernels are kept, as each holds scratch space.
        self._kernels = {_name(config): kernel for config, kernel in zip(configs, kernels, strict=True)}
        return timing.race(self._rig, kernels, effort, cold=self._job.cache == "cold")

    def admit(self, config: Config) -> None:
        self._kernels[_name(config)] = self._kernel(config)

    def compile(self, configs: list[Config]) -> None:
        wanted = (config for config in configs if _name(config) not in self._kernels)
        self._unchecked = {_name(config): self._bind(config) for config in wanted}

    def _kernel(self, config: Config) -> timing.Kernel:
        if _name(config) in self._kernels:
            return self._kernels[_name(config)]
        kernel = self._unchecked.pop(_name(config), None) or self._bind(config)
        self._checker.check(kernel)
        return kernel

    def _bind(self, config: Config) -> timing.Kernel:
        try:
            schedule = templates.schedule(self._checker.workload, self._rig.target, config, specialised=True)
            return self._rig.device.bind(schedule, self._checker.arrays, self._job.scalars)
        except Exception as error:
            raise Failure("compile_error", _one_line(error)) from error


def serve() -> None:
    if sys.platform == "linux":  # elsewhere, a busy orphan lives until its request's time is up
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is routine here
    station: Station | None = None
    for line in sys.stdin:
        request = json.loads(line)
        faulthandler.dump_traceback_later(2 * request["limit_seconds"], exit=True)
        reply: dict[str, Any] = {}
        try:
            if request["do"] == "prepare":
                station = None  # free the last job's arrays first
                station = Station(Job.from_json(request["job"]))
            elif station and request["do"] == "admit":
                station.admit(request["config"])
            elif station and request["do"] == "compile":
                station.compile(request["configs"])
            elif station:
                reply["samples"] = station.race(request["configs"], Effort(**request["effort"]))
        except Failure as failure:
            reply["failure"] = failure.kind, failure.cause
        except Exception as error:  # such as a GPU's fault
            reply["failure"] = "crash", _one_line(error)
        faulthandler.cancel_dump_traceback_later()
        print(f"\n{REPLY}{json.dumps(reply)}", flush=True)


def _name(config: Config) -> str:
    return json.dumps(config, sort_keys=True)


def _one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


if __name__ == "__main__":
    serve()
