"""CPython's and NumPy's objects, as generated code sees them."""

# No `from __future__ import annotations`: the fields' types are read at run time.
import ctypes
from typing import Any

from autotune.runtime.native.function import Function, Words
from autotune.runtime.native.records import WORD_BYTES, record
from schedules.dtypes import DType
from schedules.lowering.values import Index, Value

NULL = 0
WRITEABLE = 0x400  # NPY_ARRAY_WRITEABLE

_HEADER_BYTES = object.__basicsize__  # it ends with the type
_EQUAL = 2  # Py_EQ


@record
class _ArrayFields:
    """The start of PyArrayObject. Its C ints fill only the low half of a word."""

    data: int
    ndim: int
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int


def api_function(name: str, returns: Any, *parameters: Any) -> Any:
    """A prototype of our own: the attributes of `ctypes.pythonapi` are shared with other libraries."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def capsule_words(capsule: object, name: bytes | None) -> Any:
    """The table of C functions that a capsule holds."""
    words = ctypes.POINTER(ctypes.c_int64)
    return api_function("PyCapsule_GetPointer", words, ctypes.py_object, ctypes.c_char_p)(capsule, name)


def array_fields(code: Function, array: Value) -> Any:
    return code.record(_ArrayFields, array + _HEADER_BYTES)


def type_of(code: Function, value: Value) -> Value:
    return code.words(value + (_HEADER_BYTES - WORD_BYTES))[0]


def number_address(value: Value) -> Value:
    """Where a Python float or a NumPy scalar keeps its value."""
    return value + _HEADER_BYTES


def length(code: Function, sequence: Value) -> Value:
    return code.words(sequence + _HEADER_BYTES)[0]


def tuple_items(code: Function, value: Value) -> Words:
    return code.words(value + tuple.__basicsize__)


def bytes_data(value: Value) -> Value:
    return value + (bytes.__basicsize__ - 1)


def is_none(code: Function, value: Value) -> Value:
    return value.equals(code.symbol("None"))


def new_reference(code: Function, value: Value) -> Value:
    code.invoke("Py_IncRef", value)
    return value


def checked(code: Function, reference: Value) -> Value:
    """Pass an exception on: return null if a call did."""
    code.leave_if(reference.equals(NULL), NULL)
    return reference


def call(code: Function, function: Value, *arguments: Value) -> Value:
    """Call a Python object, for a new reference."""
    vector = code.stack_words(len(arguments))
    for position, argument in enumerate(arguments):
        vector[position] = argument
    return checked(code, code.invoke("PyObject_Vectorcall", function, vector.address, len(arguments), NULL))


def call_for_integer(code: Function, function: Value, argument: Value) -> Value:
    with code.owning(call(code, function, argument)) as integer:
        number = code.invoke("PyLong_AsLongLong", integer)
    with code.when(number.equals(-1)):
        code.leave_if(code.invoke("PyErr_Occurred").differs(NULL), NULL)
    return number


def integer(code: Function, number: Value) -> Value:
    return checked(code, code.invoke("PyLong_FromLongLong", number))


def require_equal(code: Function, left: Value, right: Value, otherwise: Index) -> None:
    """Return `otherwise` unless two objects are identical or equal."""
    with code.when(left.differs(right)):
        verdict = code.invoke("PyObject_RichCompareBool", left, right, _EQUAL, returns=DType.INT32)
        code.leave_if(verdict < 0, NULL)
        code.leave_if(verdict.equals(0), otherwise)
