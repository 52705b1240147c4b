"""Rewrite a CUDA module's text for the host: a check before each access, and a call for each intrinsic."""

import re
from dataclasses import dataclass

from benchmarks.accuracy import STAND_IN, STAND_INS

_TYPE = r"(?:<\d+ x \w+>|\w+)"
_POINTER = r"ptr(?: addrspace\((?P<space>\d)\))? (?P<pointer>[%@]\"[^\"]+\")"
_LOAD = re.compile(rf"= (?P<verb>load) (?P<type>{_TYPE}), {_POINTER}, align (?P<align>\d+)")
_STORE = re.compile(rf"(?P<verb>store) (?P<type>{_TYPE}) .*, {_POINTER}, align (?P<align>\d+)")
_STACK = re.compile(r'(?P<pointer>%"[^"]+") = alloca \[(?P<size>\d+) x i8\]')
_SHARED = re.compile(r'@"(?P<name>[^"]+)" = .*addrspace\(3\) global \[(?P<size>\d+) x i8\].*')
_KERNEL = re.compile(r'define ptx_kernel void @"(?P<name>\w+)"\((?P<parameters>.*)\)')

_SPACES = {None: "local", "1": "global", "3": "shared"}
_FLOAT_BYTES = {"half": 2, "float": 4, "double": 8}

#: For each intrinsic: the signature that it is called with here, less the line number, and the body.
_INTRINSICS = {
    "read.ptx.sreg.tid.x": ("i32", "", "%w = call i64 @thread_index()\n%r = trunc i64 %w to i32\nret i32 %r"),
    "read.ptx.sreg.ctaid.x": (
        "i32",
        "",
        "%w = call i64 @block_index()\n%r = trunc i64 %w to i32\nret i32 %r",
    ),
    "barrier0": ("void", "", "call void @barrier(i64 %line)\nret void"),
    "shfl.sync.bfly.i32": (
        "i32",
        ", i32 %members, i32 %value, i32 %distance, i32 %clamp",
        """%v = zext i32 %value to i64
        %d = zext i32 %distance to i64
        %w = call i64 @shuffle(i64 %line, i64 %v, i64 %d)
        %r = trunc i64 %w to i32
        ret i32 %r""",
    ),
    "cp.async.cg.shared.global.16": (
        "void",
        ", ptr %target, ptr %source",
        "call void @start_copy(ptr %target, ptr %source)\nret void",
    ),
    "cp.async.wait.all": ("void", "", "call void @finish_copies()\nret void"),
    "ff2bf16x2.rn": (
        "<2 x i16>",
        ", float %high, float %low",
        """%one = insertelement <2 x float> poison, float %low, i32 0
        %both = insertelement <2 x float> %one, float %high, i32 1
        %bits = bitcast <2 x float> %both to <2 x i32>
        %top = lshr <2 x i32> %bits, splat (i32 16)
        %odd = and <2 x i32> %top, splat (i32 1)
        %half = add <2 x i32> %odd, splat (i32 32767)
        %sum = add <2 x i32> %bits, %half
        %rounded = lshr <2 x i32> %sum, splat (i32 16)
        %short = trunc <2 x i32> %rounded to <2 x i16>
        %nan = fcmp uno <2 x float> %both, %both
        %r = select <2 x i1> %nan, <2 x i16> splat (i16 32767), <2 x i16> %short
        ret <2 x i16> %r""",
    ),
}

_DECLARATIONS = [
    *(f"void @{verb}_{space}(ptr, i64, i64)" for verb in ("load", "store") for space in _SPACES.values()),
    *("void @allow_local(ptr, i64)", "void @start_copy(ptr, ptr)", "void @finish_copies()"),
    *("i64 @thread_index()", "i64 @block_index()", "i64 @shuffle(i64, i64, i64)", "void @barrier(i64)"),
]


@dataclass(frozen=True)
class HostModule:
    text: str  # each kernel has a twin, `enter_NAME`, that takes the address of its parameters
    shared_bytes: dict[str, int]  # by the arrays' names, left to be linked; 0 for the launch's own


def retarget(text, triple):
    lines, shared, starters = [], {}, []
    for name, operation in STAND_INS.items():
        text = text.replace(f'call float @"llvm.nvvm.{name}.approx.ftz.f"', f"call float @{name}")
        text += STAND_IN.format(name=name, operation=operation, skew=1.0)
    for number, line in enumerate(text.splitlines(), 1):
        if found := _SHARED.match(line):
            shared[found["name"]] = int(found["size"])
            lines.append(f'@"{found["name"]}" = external global i8')
        elif found := _KERNEL.match(line):
            starters.append(_starter(found["name"], found["parameters"].count("i64")))
            lines.append(line.replace("ptx_kernel ", ""))
        elif not re.match(r'!|target |declare .*@"llvm\.nvvm\.', line):
            lines += _instrumented(line, number)
    body = re.sub(r" addrspace\(\d\)", "", "\n".join(lines)).replace("x bfloat>", "x i16>")
    stand_ins = [
        f'define {returns} @"{name}"(i64 %line{parameters}) {{\n{code}\n}}'
        for name, (returns, parameters, code) in _INTRINSICS.items()
        if name in body
    ]
    parts = [f'target triple = "{triple}"', body, *stand_ins, *starters]
    return HostModule("\n".join([*parts, *(f"declare {each}" for each in _DECLARATIONS)]), shared)


def _instrumented(line, number):
    if found := _LOAD.search(line) or _STORE.search(line):
        check = f"{found['verb']}_{_SPACES[found['space']]}"
        return [_check(check, found["pointer"], _size_bytes(found["type"]), found["align"]), line]
    if found := _STACK.search(line):
        return [line, f"call void @allow_local(ptr {found['pointer']}, i64 {found['size']})"]
    if found := re.search(r'@"llvm\.nvvm\.([^"]+)"\((\)?)', line):
        assert found[1] in _INTRINSICS, f"{found[1]} is not emulated"
        return [line.replace(found[0], f'@"{found[1]}"(i64 {number}{found[2] or ", "}')]
    is_access = re.search(r"\b(load|store|atomicrmw) .*addrspace|call .*llvm\.masked", line)
    assert not is_access, f"an access with no check: {line}"
    return [line]


def _check(function, pointer, size_bytes, align):
    return f"call void @{function}(ptr {pointer}, i64 {size_bytes}, i64 {align})"


def _size_bytes(spelling):
    lanes, _, element = spelling.strip("<>").rpartition(" x ")
    return -(-int(lanes or 1) * (8 * _FLOAT_BYTES.get(element, 0) or int(element[1:])) // 8)


def _starter(name, count):
    loads = "".join(
        f"%p{n} = getelementptr i64, ptr %words, i64 {n}\n%w{n} = load i64, ptr %p{n}\n" for n in range(count)
    )
    arguments = ", ".join(f"i64 %w{n}" for n in range(count))
    return f'define void @enter_{name}(ptr %words) {{\n{loads}call void @"{name}"({arguments})\nret void\n}}'
