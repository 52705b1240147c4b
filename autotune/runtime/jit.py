"""Object code in, addresses of functions out."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Protocol

from llvmlite import binding as llvm

LLVM_VERSION: tuple[int, ...] = llvm.llvm_version_info

#: Held while planning, compiling or linking. A fork waits for it, so that the child finds none of the
#: locks inside those taken by a thread that it does not have.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

_numbers = itertools.count()


class Library(Protocol):
    """Linked code, which is unloaded when the last reference to this object goes."""

    def __getitem__(self, function: str, /) -> int: ...


def link(object_code: bytes, functions: Iterable[str], imports: Mapping[str, int] | None = None) -> Library:
    builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
    for function in functions:
        builder.export_symbol(function)
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    with lock:
        library: Library = builder.link(_engine(), f"library{next(_numbers)}")
    return library


@cache
def _engine() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()
