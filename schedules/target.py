"""The hardware that a kernel is made for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

CACHE_LINE_BYTES, PAGE_BYTES = 64, 4096
SMALLEST_STREAM_BYTES = 16  # of a vector store that goes round the cache
WIDEST_GAP = 4  # in elements: up to this stride, loading the gaps too and dropping them is quickest


@dataclass(frozen=True)
class Isa:
    """An instruction set: all that LLVM and the lowering know of the hardware."""

    family: Literal["avx512", "avx2", "sse", "neon", "ptx"]
    triple: str
    cpu: str  # LLVM's name, such as "znver5", "haswell" or "sm_90"
    features: str = ""  # LLVM's list, such as "+avx2,-avx512f"

    @property
    def vector_bytes(self) -> int:
        return {"avx512": 64, "avx2": 32}.get(self.family, 16)

    @property
    def vector_registers(self) -> int:
        return 16 if self.family in ("avx2", "sse") else 32

    def has_slow_mask(self, item_bytes: int, is_store: bool) -> bool:
        """Whether part of a vector moves more quickly in pieces."""
        return self.family != "avx512" and (is_store or item_bytes < 4 or self.family != "avx2")


@dataclass(frozen=True)
class CpuTarget:
    name: str
    isa: Isa
    threads: int  # the most that a kernel may use
    l1_bytes: int  # data cache of one core
    l2_bytes: int  # of one core
    l3_bytes: int  # shared


@dataclass(frozen=True)
class CudaTarget:
    name: str
    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int

    @property
    def isa(self) -> Isa:
        # The driver compiles PTX for any later card, and sm_90 has every instruction that is used.
        level = max(level for level in (75, 80, 90) if level <= self.capability)
        return Isa("ptx", "nvptx64-nvidia-cuda", f"sm_{level}", "+ptx80")


Target = CpuTarget | CudaTarget
