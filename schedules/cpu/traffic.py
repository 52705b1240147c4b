"""Count what a CPU kernel moves between its caches and memory, by kind."""

from __future__ import annotations

import math
from collections.abc import Mapping

from schedules.cpu.instructions import Counts, Loops
from schedules.cpu.knobs import CodeKnobs
from schedules.cpu.tiling import Tiling, bundle_lines
from schedules.passes import slot_count
from schedules.target import CACHE_LINE_BYTES, PAGE_BYTES, CpuTarget
from schedules.workload import Workload

#: Where the data is, if it misses the L1, the L2 and the L3.
_LEVELS = ("l2", "l3", "memory")
#: The hardware fetches neighbouring lines too, so a thread that walks a narrower strip loads this much.
_FETCHED_BYTES = 256
#: The hardware prefetches along so many rows at once.
_FOLLOWED_STREAMS = 24


class Footprint:
    """What one thread touches, and how soon it comes back to it. `facts` are the workload's features."""

    def __init__(
        self,
        workload: Workload,
        knobs: CodeKnobs,
        tiles: Tiling[int],
        loops: Loops,
        facts: Mapping[str, float],
        share: float,
    ) -> None:
        item_bytes, row_bytes = facts["item_bytes"], facts["row_bytes"]
        self.part = min(tiles.part, workload.extents[knobs.axis])
        self.abreast = min(bundle_lines(workload, knobs), workload.extents[knobs.other_axis])
        #: What the inner loop touches of one operand before it moves elsewhere.
        self.run_bytes = item_bytes * {"along": self.part, "down": self.abreast}.get(
            knobs.walk, self.part * self.abreast
        )
        self.is_strip = knobs.walk == "down" and self.run_bytes < row_bytes and self.part > 1
        self.thread_bytes = facts["bytes_moved"] * share
        if self.is_strip and tiles.blocks > 1:
            widened = min(tiles.block * item_bytes + _FETCHED_BYTES, row_bytes) / (tiles.block * item_bytes)
            self.thread_bytes = min(self.thread_bytes * max(widened, 1), facts["bytes_moved"])
        self.kept_bytes = slot_count(loops.sequence) * facts["widest_bytes"]
        #: Between two visits to one element. Rows a power of two apart share few cache sets, as if each took
        #: that much room.
        self.reused_bytes = self.part * self.abreast * (facts["stream_bytes"] + self.kept_bytes)
        if self.is_strip:
            spacing = max(facts["row_alignment"], CACHE_LINE_BYTES) - self.run_bytes
            self.reused_bytes += self.part * facts["streams"] * max(spacing, 0)
        self.reused_bytes *= 1 + knobs.overlap
        if tiles.parts > 1 and len(loops.sequence) > 1:
            self.reused_bytes = self.thread_bytes


def traffic(
    workload: Workload,
    target: CpuTarget,
    knobs: CodeKnobs,
    loops: Loops,
    touched: Footprint,
    facts: Mapping[str, float],
    share: float,
) -> Counts:
    """In cache lines, for the thread that has `share` of the work."""
    program, lines = workload.program, touched.thread_bytes / CACHE_LINE_BYTES
    written, read = lines * facts["written_share"], lines * (1 - facts["written_share"])
    vector_bytes = min(knobs.lanes * facts["item_bytes"], target.isa.vector_bytes)
    streamed = knobs.streams * written
    # A cache line that a strip streams only in part goes out by itself.
    ragged = (
        1 - math.gcd(int(facts["row_alignment"]), int(touched.run_bytes), CACHE_LINE_BYTES) / CACHE_LINE_BYTES
    )
    open_lines = knobs.tracks if knobs.walk == "along" else knobs.unroll * touched.is_strip
    open_lines *= knobs.store == "stream"

    elements = facts["elements"] * share / CACHE_LINE_BYTES
    loaded_bytes = sum(
        program.inputs[n].dtype.bytes for n, _ in loops.body.loads if workload.strides[n][knobs.other_axis]
    )
    again = max(elements * loaded_bytes - read, 0) * (len(loops.sequence) > 1)
    kept = elements * loops.body.buffer_accesses * facts["widest_bytes"]
    jumps = touched.is_strip * facts["elements"] * share / touched.abreast * facts["streams"]
    jumps *= min(1, facts["row_bytes"] / PAGE_BYTES * 4)
    weaves = lines * (knobs.walk == "along" and knobs.tracks > 1) * math.log2(knobs.tracks)
    weaves *= min(1, facts["row_bytes"] / PAGE_BYTES * 4)

    cached = 1 - streamed / lines
    sizes = target.l1_bytes, target.l2_bytes, target.l3_bytes
    held = touched.thread_bytes * cached, touched.thread_bytes * cached, facts["bytes_moved"] * cached
    counts = {
        "streamed": streamed,
        "streamed_in_turn": streamed * (vector_bytes < CACHE_LINE_BYTES) * max(open_lines - 1, 0),
        "torn": streamed * touched.is_strip * ragged * CACHE_LINE_BYTES / touched.run_bytes,
    }
    for level, size, own in zip(_LEVELS, sizes, held, strict=True):
        first, later = _misses(own, size), _misses(min(touched.reused_bytes, 4 * own + kept), size)
        unfetched = read * (not knobs.prefetch) + (written - streamed) * (knobs.store != "prefetch")
        counts |= {
            f"{level}_read": first * read,
            f"{level}_written": first * (written - streamed),
            f"{level}_unfetched": first * unfetched,
            f"{level}_again": later * (again + kept),
            f"{level}_jump": first * jumps,
            f"{level}_crowded_jump": later * jumps * (1 + len(loops.sequence) * (not knobs.resident)),
            f"{level}_far_jump": first * jumps * (touched.part * facts["streams"] > _FOLLOWED_STREAMS),
            f"{level}_weave": first * weaves,
        }
    return counts


def _misses(held_bytes: float, cache_bytes: int) -> float:
    """The share of accesses that miss a cache: half where the data just fits."""
    return 1 / (1 + min(cache_bytes / max(held_bytes, 1), 1e3) ** 4)
