"""Workloads by the shapes of their arguments."""

from schedules.dtypes import DType
from schedules.graph.nest import dense
from schedules.graph.planner import plan


def workloads(function, dtype, **arguments):
    """Those of one call. A list stands for a dense array of that shape, of bools if it is the mask."""
    described = {
        name: dense(DType.BOOL if name == "mask" else DType(dtype), tuple(value))
        if isinstance(value, list)
        else value
        for name, value in arguments.items()
    }
    return [step.workload for step in plan(function, described).steps]
