"""A workload's three plots. Nothing that a user or a log spells is drawn in them."""

from __future__ import annotations

import base64
import io
import itertools
import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from autotune.cli.output import duration
from autotune.report.findings import LEAST_TRIALS, Findings

_BLUE, _GREY, _RED = "#1f6fb2", "#8a939c", "#c0392b"
_STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "svg.fonttype": "none"}
_MOST_KNOBS = 8


def image_url(findings: Findings) -> str:
    """An SVG image in a data URL. As an image, it shares no ids or styles with the page."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure, svg = Figure(figsize=(12, 3.2)), io.BytesIO()
        margins = {"left": 0.06, "right": 0.98, "bottom": 0.24, "top": 0.9, "wspace": 0.3}
        for axes, (title, draw) in zip(
            figure.subplots(1, 3, gridspec_kw=margins), _PLOTS.items(), strict=True
        ):
            draw(axes, findings)
            axes.set_title(title, loc="left")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _convergence(axes: Axes, findings: Findings) -> None:
    times = [findings.seconds(trial) or math.inf for trial in findings.trials]
    if not (timed := list(filter(math.isfinite, times))):
        _explain(axes, "No trial was timed.")
        return
    numbers = range(1, len(times) + 1)
    axes.plot(numbers, times, ".", color=_GREY, label="trial")
    axes.step(numbers, list(itertools.accumulate(times, min)), where="post", color=_BLUE, label="best so far")
    if findings.default_seconds:
        axes.axhline(findings.default_seconds, color="black", linewidth=0.7, linestyle="--", label="default")
    if (best := findings.winner) and best.role == "winner" and best.timing:
        timed.append(best.timing.p50)
        axes.plot(len(times), timed[-1], "*", color=_BLUE, markersize=10, label="final")
    if failed := [number for number, seconds in enumerate(times, 1) if math.isinf(seconds)]:
        top = axes.get_xaxis_transform()
        axes.plot(failed, [0.98] * len(failed), "x", color=_RED, transform=top, label="failed")
    axes.set(xlabel="trial", yscale="log", ylim=_span(timed))
    _mark_times(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=5,
        frameon=False,
        columnspacing=0.8,
        handlelength=1.2,
    )


def _knobs(axes: Axes, findings: Findings) -> None:
    shares = dict(itertools.islice(findings.knob_shares.items(), _MOST_KNOBS))
    if not shares:
        _explain(axes, f"This needs {LEAST_TRIALS} timed trials.")
        return
    axes.barh(list(shares), list(shares.values()), color=_BLUE)
    axes.invert_yaxis()
    axes.set_xlabel("share of the spread in time")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _predictions(axes: Axes, findings: Findings) -> None:
    if not findings.predictions:
        _explain(axes, "This needs a cost model, and timed trials.")
        return
    predicted, measured = zip(*findings.predictions, strict=True)
    span = _span([*predicted, *measured])
    axes.plot(span, span, color=_GREY, linewidth=0.7)
    axes.plot(measured, predicted, ".", color=_BLUE)
    axes.set(xlabel="measured", ylabel="predicted", xscale="log", yscale="log", xlim=span, ylim=span)
    _mark_times(axes.xaxis)
    _mark_times(axes.yaxis)


def _span(times: list[float]) -> tuple[float, float]:
    return min(times) / 1.1, max(times) * 1.1


def _mark_times(axis: Axis) -> None:
    """Times often span less than a decade, where a log scale has no ticks of its own."""
    low, high = axis.get_view_interval()
    axis.set_ticks([float(f"{tick:.2g}") for tick in np.geomspace(low, high, 9)[1::2]])
    axis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
    axis.set_minor_locator(NullLocator())


def _explain(axes: Axes, reason: str) -> None:
    axes.text(0, 0.9, reason, color=_GREY, transform=axes.transAxes)
    axes.set_axis_off()


_PLOTS = {
    "Convergence": _convergence,
    "Which knobs mattered": _knobs,
    "Predicted against measured": _predictions,
}
