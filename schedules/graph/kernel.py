"""From Tensors to Exprs, for one kernel: which reductions it can hold, and which arrays it reads.

Axes of size 1 play no part here. A tensor's place in a kernel is given by `axes`: for each of its other
axes, the frame's axis that it runs along. So a reshape changes nothing, and keepdims costs nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from numpy.typing import NDArray

from schedules.dtypes import DType
from schedules.expr import FOLLOWERS, REDUCTIONS, Expr, node
from schedules.graph.reductions import Axes, without
from schedules.graph.tensor import Shape, Tensor
from schedules.plan import Array, Buffer


def squeezed(shape: Shape) -> Shape:
    return tuple([n for n in shape if n != 1])


class Frame(NamedTuple):
    """The loops that a kernel runs, before they are ordered and merged."""

    extents: Shape
    reduced: Axes | None = None  # None without a reduction; empty if it reduces only axes of size 1

    @classmethod
    def of(cls, reduction: Tensor) -> Frame:
        shape = reduction.args[0].shape
        real = [axis for axis, n in enumerate(shape) if n != 1]
        return cls(squeezed(shape), tuple([i for i, axis in enumerate(real) if axis in reduction.value]))

    @property
    def axes(self) -> Axes:
        return tuple(range(len(self.extents)))

    @property
    def kept(self) -> Axes:
        return without(self.axes, self.reduced or ())

    def resized(self, axis: int, extent: int) -> Frame:
        return self._replace(extents=(*self.extents[:axis], extent, *self.extents[axis + 1 :]))

    def place(self, shape: Shape) -> Axes | None:
        """Where an output runs, if it is full-size or has one element for each line."""
        extents = squeezed(shape)
        if extents == self.extents:
            return self.axes
        return self.kept if extents == without(self.extents, self.reduced or ()) else None


class View(NamedTuple):
    """An array laid over a frame."""

    buffer: Buffer
    dtype: DType
    strides: tuple[int, ...]  # in bytes, for each of the frame's axes

    @classmethod
    def of(cls, buffer: Buffer, array: Array, axes: Axes, frame: Frame) -> View:
        strides, places = [0] * len(frame.extents), iter(axes)
        for n, stride in zip(array.shape, array.strides, strict=True):
            if n != 1:
                strides[next(places)] = stride
        return cls(buffer, array.dtype, tuple(strides))


@dataclass
class Storage:
    """What a plan has in memory so far."""

    out: tuple[Array, ...] | None
    room_bytes: int  # what a temporary may take before it counts as large
    stored: dict[Tensor, tuple[Buffer, Array]] = field(default_factory=dict)  # reductions already made
    staged: dict[Tensor, Tensor] = field(default_factory=dict)  # reductions made in two stages: the second
    constants: list[NDArray[Any]] = field(default_factory=list)

    def find(self, tensor: Tensor) -> tuple[Buffer, Array]:
        if tensor.op == "argument":
            return Buffer("argument", tensor.value.name), Array(
                tensor.dtype, tensor.shape, tensor.value.strides
            )
        if tensor.op == "out":
            if not self.out or (self.out[0].dtype, self.out[0].shape) != (tensor.dtype, tensor.shape):
                raise ValueError(
                    f"accumulate=True needs out=, a {tensor.dtype} array of shape {tensor.shape}"
                )
            return Buffer("result", 0), self.out[0]
        if tensor.op == "array":
            known = [id(array) for array in self.constants]
            if id(tensor.value) not in known:
                self.constants.append(tensor.value)
            position = [*known, id(tensor.value)].index(id(tensor.value))
            return Buffer("constant", position), Array(tensor.dtype, tensor.shape, tensor.value.strides)
        return self.stored[tensor]

    def frame_for(self, output: Tensor) -> Frame:
        """That of a reduction that could share a kernel with `output`.

        The others will be stored, so it is the largest, or the first if none is large.
        """
        reductions = [(r, Frame.of(self.staged.get(r, r))) for r in self._unstored_reductions(output)]
        sized = [
            (max(r.size * r.dtype.compute.bytes, self.room_bytes), frame)
            for r, frame in reductions
            if frame.place(output.shape) is not None
        ]
        return max(sized, key=itemgetter(0))[1] if sized else Frame(squeezed(output.shape))

    def _unstored_reductions(self, output: Tensor) -> Iterator[Tensor]:
        """Those that it reaches through no other."""
        pending, seen = [output], set()
        while pending:
            tensor = pending.pop()
            if tensor in seen or tensor in self.stored:
                continue
            seen.add(tensor)
            if tensor.op in REDUCTIONS:
                yield tensor
            else:
                pending += tensor.args[::-1] if tensor.definition is None else (tensor.definition,)


def _narrowed(axes: Axes, shape: Shape, operand: Shape) -> Axes:
    """The place of an operand that broadcasts to `shape`."""
    if operand == shape:
        return axes
    if not operand:
        return ()
    padded = (1,) * (len(shape) - len(operand)) + operand
    own = [m for m, n in zip(padded, shape, strict=True) if n != 1]
    return tuple([axis for axis, m in zip(axes, own, strict=True) if m != 1])


class Kernel:
    """Some outputs as Exprs over one frame. It can run once `missing` is empty."""

    def __init__(self, frame: Frame, outputs: list[Tensor], storage: Storage) -> None:
        self.frame, self._storage = frame, storage
        self.inputs: dict[View, int] = {}
        self.scalars: dict[tuple[str, DType, float | None], int] = {}
        self.reductions: dict[Tensor, Expr] = {}
        self.missing: list[Tensor] = []  # reductions that other kernels must store first
        self._lowered: dict[tuple[Tensor, Axes], Expr] = {}
        self.places = [frame.place(output.shape) or () for output in outputs]
        self.results = [self._lower(*each) for each in zip(outputs, self.places, strict=True)]

    def _lower(self, tensor: Tensor, axes: Axes) -> Expr:
        expr = self._lowered.get((tensor, axes))
        if expr is not None:
            return expr
        op, dtype = tensor.op, tensor.dtype.compute
        if tensor.definition is not None:
            expr = self._lower(tensor.definition, axes)
        elif not tensor.args or tensor in self._storage.stored:
            expr = self._leaf(tensor, axes)
        elif op not in REDUCTIONS:
            args = []
            for arg in tensor.args:  # a comprehension would use a second stack frame for each level
                args.append(self._lower(arg, _narrowed(axes, tensor.shape, arg.shape)))
            expr = args[0] if op == "cast" and args[0].dtype is dtype else node(op, dtype, *args)
        elif (
            Frame.of(stage := self._storage.staged.get(tensor, tensor)) == self.frame
            and axes == self.frame.kept
        ):
            op, args = stage.op, []
            for arg in stage.args:
                args.append(self._lower(arg, _narrowed(self.frame.axes, stage.args[0].shape, arg.shape)))
            if op in FOLLOWERS and args[1].op != "peak":  # a peak that is already known never moves
                op, args = "sum", args[:1]
            expr = self.reductions[tensor] = node(op, dtype, *args)
        else:
            self.missing.append(tensor)
            expr = node("load", dtype, value=-1)
        self._lowered[tensor, axes] = expr
        return expr

    def _leaf(self, tensor: Tensor, axes: Axes) -> Expr:
        dtype = tensor.dtype.compute
        if tensor.op == "constant":
            return node("constant", dtype, value=tensor.value if dtype.is_float else int(tensor.value))
        if tensor.op == "scalar":
            wide = DType.INT64 if dtype is DType.BOOL else dtype
            number = int(tensor.value.number) if dtype is DType.BOOL else tensor.value.number
            index = self.scalars.setdefault((tensor.value.name, wide, number), len(self.scalars))
            expr = node("scalar", wide, value=index)
            return expr if wide is dtype else node("cast", dtype, expr)
        view = View.of(*self._storage.find(tensor), axes, self.frame)
        return node("load", dtype, value=self.inputs.setdefault(view, len(self.inputs)))
