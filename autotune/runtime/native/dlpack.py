"""DLPack's C exchange API, through which generated code reads another library's array without Python."""

# No `from __future__ import annotations`: the fields' types are read at run time.
import ctypes
from dataclasses import fields

from autotune.runtime.native import python
from autotune.runtime.native.records import Layout, record

_MAJOR_VERSION = 1
_DESCRIBE = 5  # the word of the API's table that holds dltensor_from_py_object_no_sync


@record
class Tensor:
    """DLTensor."""

    data: int
    device: int
    rank_and_dtype: int
    shape: int
    strides: int
    byte_offset: int


TENSOR_WORDS = len(fields(Tensor))


def layout_of(array: object) -> Layout | None:
    """None if the array's library lacks the API."""
    capsule = getattr(type(array), "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return None
    table = python.capsule_words(capsule, b"dlpack_exchange_api")
    if table[0] & 0xFFFFFFFF != _MAJOR_VERSION or not table[_DESCRIBE]:
        return None
    words = (ctypes.c_int64 * TENSOR_WORDS)()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(table[_DESCRIBE])(array, words)
    tensor = Tensor(*words)
    vector = ctypes.c_int64 * (tensor.rank_and_dtype & 0xFFFFFFFF)
    shape, strides = (list(vector.from_address(address)) for address in (tensor.shape, tensor.strides))
    return Layout(table[_DESCRIBE], tensor.device, tensor.rank_and_dtype, shape, strides)
