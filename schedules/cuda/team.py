"""The threads that share a line, and how they merge their partial results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from schedules.cuda import thread
from schedules.cuda.knobs import WARP, Knobs
from schedules.dtypes import DType
from schedules.expr import Expr
from schedules.lowering.code import Code, Pointer
from schedules.lowering.reducer import Reducer, State, tree
from schedules.lowering.values import Index
from schedules.workload import Program


@dataclass(frozen=True)
class Layout:
    """Threads next to each other touch memory next to each other: along a row, or across columns."""

    knobs: Knobs
    stride: int  # between the thread indices of one team's members

    @classmethod
    def of(cls, program: Program, knobs: Knobs) -> Layout:
        return cls(knobs, 1 if program.kind == "rows" else knobs.seats)

    @property
    def crew(self) -> int:
        """Members of one team in one warp."""
        return max(1, min(self.knobs.team, WARP // self.stride))

    @property
    def crews(self) -> int:
        """In one team, over all the blocks of a cluster."""
        return self.knobs.team // self.crew * self.knobs.cluster

    def board_bytes(self, value_bytes: int) -> int:
        """The shared memory in which every crew of a block's teams posts one value."""
        return self.crews * self.knobs.seats * value_bytes if self.crews > 1 else 0


class Team:
    def __init__(self, code: Code, layout: Layout) -> None:
        self._code, self._layout, knobs = code, layout, layout.knobs
        index = thread.thread_index(code)
        self.member = index // layout.stride % knobs.team
        self.seat = index // knobs.team if layout.stride == 1 else index % layout.stride
        self._peers_started = knobs.cluster == 1
        if not self._peers_started:
            thread.cluster_arrive(code)

    def merge(self, reducer: Reducer, state: State) -> State:
        """Every member gets the whole team's state. Every thread of the block must come here."""
        crew, crews = self._layout.crew, self._layout.crews
        state = self._within_warp(reducer, state, crew)
        if crews == 1:
            return state
        sizes = {r: value.lanes * value.dtype.bytes for r, value in state.items()}
        boards = {
            r: thread.shared_memory(self._code, self._layout.board_bytes(size)) for r, size in sizes.items()
        }

        def cell(r: Expr, poster: Index) -> Pointer:
            return boards[r] + (poster * self._layout.knobs.seats + self.seat).cast(DType.INT32) * sizes[r]

        self._post(state, cell)
        posts = [
            {
                r: cell(r, (self.member % crew + first) % crews).load(v.dtype, v.lanes, min(16, sizes[r]))
                for r, v in state.items()
            }
            for first in range(0, crews, crew)
        ]
        return self._within_warp(reducer, tree(reducer.merge, posts), min(crew, crews))

    def _within_warp(self, reducer: Reducer, state: State, members: int) -> State:
        while members > 1:
            members //= 2
            distance = members * self._layout.stride
            state = reducer.merge(state, {r: thread.exchange(value, distance) for r, value in state.items()})
        return state

    def _post(self, state: State, cell: Callable[[Expr, Index], Pointer]) -> None:
        """Write this crew's state where the team can read it: in every block of the cluster, if any."""
        code, layout, cluster = self._code, self._layout, self._layout.knobs.cluster
        poster, reader = self.member // layout.crew, self.member % layout.crew
        if not self._peers_started:
            thread.cluster_wait(code)  # a block's shared memory exists only once it runs
            self._peers_started = True
        if cluster > 1:
            poster = poster + thread.block_index(code) % cluster * (layout.crews // cluster)
        with code.when(reader < cluster):
            for r, value in state.items():
                target = cell(r, poster) if cluster == 1 else thread.in_block(cell(r, poster), reader)
                target.store(value, min(16, value.lanes * value.dtype.bytes))
        if cluster == 1:
            thread.barrier(code)
        else:
            thread.cluster_arrive(code)
            thread.cluster_wait(code)
