"""A prepared call, as the records that Python writes and the native entry interprets.

Each field is one 64-bit word: an `int` is itself, an `object` is its address, and a `list` is the address
of a count followed by that many records.

While a call runs, its *slots* hold what differs from one call to the next: the addresses of its arrays and
the bits of its floats.
"""

# No `from __future__ import annotations`: the fields' types are read at run time.
import struct
from array import array
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform, get_origin

WORD_BYTES = 8
ALIGNMENT_BYTES = 64
GPU_ALIGNMENT_BYTES = 16
#: A load waits for any recent store to the same place in another page. So an output that lies a little ahead
#: of an input, as the next array from malloc does, halves a kernel's speed. This far behind, it is harmless.
LAG_BYTES = 768

ZERO_SLOT, ARENA_SLOT, FIRST_FREE_SLOT = range(3)
NOWHERE = -1
RECENT, FALLBACK = range(2)  # the items of an entry's `self`

Kind = TypeVar("Kind")


@dataclass_transform(field_specifiers=(field,))
def record(kind: type[Kind]) -> type[Kind]:
    """A dataclass with nothing but its constructor: making the other methods would slow every import."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # or else one is made from its signature
    return dataclass(eq=False, repr=False)(kind)


@record
class Place:
    """An argument, or one item of an argument that is a tuple."""

    position: int
    item: int  # or NOWHERE


@record
class Keyword:
    name: object


@record
class TupleArgument:
    position: int
    length: int


@record
class ObjectArgument(Place):
    value: object


@record
class FloatArgument(Place):
    slot: int


@record
class ScalarArgument(Place):
    """A NumPy scalar, which kernels read in place as a 0-d array."""

    slot: int
    type: object


@record
class NumpyArgument(Place):
    slot: int
    dtype: object
    flags: int  # those that must be set
    shape: list[int]
    strides: list[int]


@record
class Layout:
    """A DLPack tensor less its address."""

    describe: int  # the C function that fills one in
    device: int
    rank_and_dtype: int
    shape: list[int]
    strides: list[int]


@record
class Probe:
    function: object
    answer: object  # the very object that it must return


@record
class ForeignArgument(Place):
    slot: int
    type: object
    signature: object  # what `signature_of` must return
    misalignment_bytes: int
    signature_of: object
    #: While `is_usual()`, an array with memory, this layout and these answers is known to have the signature.
    layout: list[Layout]  # one, or none
    probes: list[Probe]


@record
class Overlap:
    """Two arrays whose byte ranges meet when the distance between their addresses is within the bounds."""

    position: int  # of the first array
    slot: int
    other_slot: int
    low: int  # exclusive, like `high`
    high: int
    may_coincide: int
    separate: object  # (argument, distance) -> the same argument if all is well, or else a copy
    write_back: object = None  # (argument, copy) -> the call's answer, where the copy was written to


@record
class Check(Place):
    function: object


@record
class Allocation:
    slot: int  # NOWHERE for a result that is None
    allocator: object = None  # None for a NumPy array, which the other fields describe
    dtype: object = None
    shape: list[int] = field(default_factory=list)
    strides: list[int] = field(default_factory=list)
    padded_bytes: list[int] = field(default_factory=list)  # the shape of a byte array to place it within
    period_bytes: int = ALIGNMENT_BYTES  # modulo this, it starts LAG_BYTES before the array in `leader_slot`
    leader_slot: int = ZERO_SLOT


@record
class Word:
    """A kernel's argument: what a slot holds, plus a constant, plus a stride for each earlier slab."""

    slot: int
    constant: int
    stride: int = 0


@record
class Launch:
    function: int
    tasks: int
    grain: int
    tickets: list[int]  # one for each thread, or none to stay on the caller's
    is_long: int = 1  # whether it is worth waking a worker for; the pool keeps this up to date


@record
class Stage:
    words: list[Word]
    launcher: object  # None on the CPU
    launches: list[Launch]


@record
class Loop:
    first_slab: int
    end_slab: int
    stages: list[Stage]


@record
class PreparedCall:
    positional_count: int = 0
    keywords: list[Keyword] = field(default_factory=list)
    slot_count: int = FIRST_FREE_SLOT
    tuples: list[TupleArgument] = field(default_factory=list)
    ndarrays: list[NumpyArgument] = field(default_factory=list)
    floats: list[FloatArgument] = field(default_factory=list)
    scalars: list[ScalarArgument] = field(default_factory=list)
    objects: list[ObjectArgument] = field(default_factory=list)
    foreign_arrays: list[ForeignArgument] = field(default_factory=list)
    address_of: object = None  # gives a foreign array's address
    is_usual: object = None  # tells whether their library is in the mode that the call was prepared in
    overlaps: list[Overlap] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    results: list[Allocation] = field(default_factory=list)
    heap_arena: list[Allocation] = field(default_factory=list)  # one, or none if the stack will do
    stack_arena_bytes: int = 0
    shares_arena: int = 0  # whether it may take the heap arena that an earlier call left, and leave its own
    loops: list[Loop] = field(default_factory=list)
    releases_gil: int = 0
    returned: list[Place] = field(default_factory=list)  # `out`, if it was given
    returns_tuple: int = 0
    owned: object = None  # what the words point into

    @property
    def threads(self) -> int:
        stages = [stage for loop in self.loops for stage in loop.stages]
        return max((len(launch.tickets) for stage in stages for launch in stage.launches), default=1)

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1


#: A prepared call's words, and everything that they refer to.
Packed = tuple[bytes, list[object]]


def pack(call: PreparedCall) -> Packed:
    referents: list[object] = [call]

    def words(item: Any) -> list[int]:
        if isinstance(item, int):
            return [item]
        return [word(column.type, getattr(item, column.name)) for column in fields(item)]

    def word(kind: object, value: Any) -> int:
        if get_origin(kind) is not list:
            return int(value) if kind is int else id(value)
        table = array("q", [len(value), *(word for item in value for word in words(item))])
        referents.append(table)
        return table.buffer_info()[0]

    return array("q", words(call)).tobytes(), referents


def bits(number: float) -> int:
    """The signed 64-bit integer with the bits of a float64, an int64 or a uint64."""
    form = "d" if isinstance(number, float) else "q" if number < 0 else "Q"
    signed: int = struct.unpack("q", struct.pack(form, number))[0]
    return signed
