"""The winners of a log, found without parsing the lines that lost."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache

from autotune.log.reading import LogPath, lines
from autotune.log.record import OK, VERSION, DamagedRecord, Rank, Record, rank

#: The start of a line as `Record.to_line` writes it.
_HEAD = re.compile(
    rb'\{"version": ?%d, ?"key": ?"(?P<key>[\w-]+/\d{1,19}(?:x\d{1,19})+/[^"/]*)", ?'
    rb'(?P<conditions>"target":[^}]*\}[^}]*?), ?"role": ?"(?P<role>\w+)", ?"time": ?"(?P<time>[ -~]*?)", ?'
    rb'"status": ?"(?P<status>\w+)", ?"p50": ?(?P<p50>\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|null),' % VERSION
)


class Index:
    """The leading line for each workload under each set of conditions."""

    def __init__(self, path: LogPath) -> None:
        self._path = path
        self._leaders = _scan(path, verify=False)
        self._winners: dict[str, list[Record]] = {}
        #: For each family, the key and extents of each of its workloads.
        self.families: dict[str, list[tuple[str, tuple[int, ...]]]] = {}
        for key in sorted(self._leaders):
            family, extents, _ = key.split("/")
            self.families.setdefault(family, []).append((key, tuple(map(int, extents.split("x")))))

    def winners(self, key: str) -> list[Record]:
        """A workload's best record for each target, revision and cache state."""
        if key not in self._winners:
            try:
                self._winners[key] = self._parse(key)
            except DamagedRecord:  # a line with a sound start and a bad end was hiding the true winner
                self._leaders = _scan(self._path, verify=True)
                self._winners[key] = self._parse(key)
        return self._winners[key]

    def _parse(self, key: str) -> list[Record]:
        return [Record.from_line(line) for _, line in self._leaders.get(key, {}).values()]


def index(path: LogPath) -> Index:
    """The index of a log, made again only when the file has changed."""
    status = os.stat(path)
    return _index(os.fspath(path), (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=4)
def _index(path: str, stamp: tuple[int, ...]) -> Index:
    return Index(path)


def _scan(path: LogPath, *, verify: bool) -> dict[str, dict[bytes, tuple[Rank, bytes]]]:
    leaders: dict[bytes, dict[bytes, tuple[Rank, bytes]]] = defaultdict(dict)
    ok = OK.encode()
    for line in lines(path):
        head = _HEAD.match(line)
        if head is None:  # damaged, or another tool has reordered its fields
            with suppress(DamagedRecord):
                line = Record.from_line(line).to_line().rstrip()
                head = _HEAD.match(line)
        if head is None:
            continue
        key, conditions, role, time, status, p50 = head.groups()
        if status != ok or p50 == b"null":
            continue
        entry = rank(role.decode(), time.decode(), float(p50)), line
        rivals = leaders[key]
        if (conditions not in rivals or entry > rivals[conditions]) and (not verify or _is_sound(line)):
            rivals[conditions] = entry
    return {key.decode(errors="replace"): rivals for key, rivals in leaders.items()}


def trial_lines(path: LogPath, device: str) -> list[tuple[str, list[bytes]]]:
    """The key and unparsed trials of each workload under each set of conditions, on "cpu" or "cuda"."""
    found: dict[tuple[bytes, bytes], list[bytes]] = defaultdict(list)
    for line in lines(path):
        if (head := _HEAD.match(line)) and head["role"] == b"trial":
            found[head["key"], head["conditions"]].append(line)
    wanted = f'"{device}"'.encode()
    return [
        (key.decode(errors="replace"), own)
        for (key, conditions), own in found.items()
        if wanted in conditions.partition(b",")[0]
    ]


def _is_sound(line: bytes) -> bool:
    try:
        Record.from_line(line)
    except DamagedRecord:
        return False
    return True
