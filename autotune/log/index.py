"""Where each workload's lines are in a log, and its winners, found without parsing the lines that lost."""

from __future__ import annotations

import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from autotune.log.reading import LogPath, open_log, placed_lines
from autotune.log.record import OK, VERSION, DamagedRecord, Rank, Record, rank

#: The start of a line as `Record.to_line` writes it.
_HEAD = re.compile(
    rb'\{"version": ?%d, ?"key": ?"(?P<key>[\w-]+/\d{1,19}(?:x\d{1,19})+/\w*)", ?'
    rb'(?P<conditions>"target":[^}]*\}[^}]*?), ?"role": ?"(?P<role>\w+)", ?"time": ?"(?P<time>[ -~]*?)", ?'
    rb'"status": ?"(?P<status>\w+)", ?"p50": ?(?P<p50>\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|null),' % VERSION
)

#: Its `string` is the whole line.
Head = re.Match[bytes]


class Index:
    """It holds only the offset of each run of lines with one key, and reads a workload's when asked."""

    def __init__(self, path: LogPath) -> None:
        self._path = path
        self._runs: dict[str, array[int]] = {}
        self._winners: dict[str, list[Record]] = {}
        with open_log(path) as file:
            self._status = os.fstat(file.fileno())
            file.seek(0)  # a pipe could not be read again, and is refused here
            key, opening = None, b"\n"
            for offset, line in placed_lines(file):
                if not line.startswith(opening) and (head := _head(line)):
                    opening = head.string[: head.start("conditions")]
                    if head["key"] != key:
                        key = head["key"]
                        self._runs.setdefault(key.decode(), array("q")).append(offset)

    @property
    def keys(self) -> list[str]:
        """Of every workload, in the order of their first lines."""
        return list(self._runs)

    def relatives(self, family: str) -> list[tuple[str, tuple[int, ...]]]:
        """The key and extents of each workload of a family."""
        keys = (key for key in self._runs if key.startswith(f"{family}/"))
        return [(key, tuple(map(int, key.split("/")[1].split("x")))) for key in keys]

    def winners(self, key: str) -> list[Record]:
        """A workload's best record for each target, revision and cache state."""
        if key not in self._winners:
            try:
                self._winners[key] = _leaders(self._heads(key))
            except DamagedRecord:  # a line with a sound start and a bad end was hiding the true winner
                self._winners[key] = _leaders(filter(_is_sound, self._heads(key)))
        return self._winners[key]

    def trial_lines(self, key: str, device: str) -> list[list[bytes]]:
        """A workload's unparsed trials under each set of conditions, on "cpu" or "cuda"."""
        found: dict[bytes, list[bytes]] = defaultdict(list)
        for head in self._heads(key):
            if head["role"] == b"trial" and f'"{device}"'.encode() in head["conditions"].partition(b",")[0]:
                found[head["conditions"]].append(head.string)
        return list(found.values())

    def _heads(self, key: str) -> Iterator[Head]:
        if key not in self._runs:
            return
        with open_log(self._path) as file:
            if not os.path.samestat(os.fstat(file.fileno()), self._status):  # it has just been rewritten
                yield from index(self._path)._heads(key)
                return
            for start in self._runs[key]:
                for _, line in placed_lines(file, file.seek(start)):
                    if head := _head(line):
                        if head["key"].decode() != key:
                            break
                        yield head


def index(path: LogPath) -> Index:
    """The index of a log, made again only when the file has changed."""
    status = os.stat(path)
    return _index(os.path.abspath(path), (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4)
def _index(path: str, stamp: tuple[int, ...]) -> Index:
    return Index(path)


def _head(line: bytes) -> Head | None:
    if head := _HEAD.match(line):
        return head
    with suppress(DamagedRecord):  # or else another tool has reordered its fields
        return _HEAD.match(Record.from_line(line).to_line().rstrip())
    return None


def _leaders(heads: Iterable[Head]) -> list[Record]:
    leaders: dict[bytes, tuple[Rank, bytes]] = {}
    for head in heads:
        _, conditions, role, time, status, p50 = head.groups()
        if status.decode() == OK and p50 != b"null":
            entry = rank(role.decode(), time.decode(), float(p50)), head.string
            leaders[conditions] = max(entry, leaders.get(conditions, entry))
    return [Record.from_line(line) for _, line in leaders.values()]


def _is_sound(head: Head) -> bool:
    try:
        Record.from_line(head.string)
    except DamagedRecord:
        return False
    return True
