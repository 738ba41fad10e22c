"""Finds repeats among any number of 64-bit hashes, in little memory.

Sorting hashes is several times faster than grouping the keys, and most batches have no repeat.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
_RANGES = 64  # one of them is in memory at a time
_LARGEST_BITMAP = 1 << 24  # bytes
_EDGES = np.array([(index << 64) // _RANGES for index in range(1, _RANGES)], np.uint64)


class HashFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: list[list[int]] = []  # of each range, in each sorted lot
        self._count = 0
        path.touch()

    def add(self, hashes: Hashes) -> None:
        self._count += len(hashes)
        ordered = np.sort(hashes)
        bounds = [0, *np.searchsorted(ordered, _EDGES).tolist(), len(ordered)]
        with self._path.open("ab") as file:
            self._offsets.append([file.tell() + ordered.itemsize * bound for bound in bounds])
            file.write(ordered.data)

    def suspects(self) -> bytes | None:
        """A bitmap with the bit `hash % bits` set for each hash that repeats, if any does."""
        bitmap = np.zeros(min(self._count // 8 + 1, _LARGEST_BITMAP), np.uint8)
        for hashes in self._repeated():
            byte, bit = np.divmod((hashes % np.uint64(8 * len(bitmap))).astype(np.int64), 8)
            np.bitwise_or.at(bitmap, byte, (0x80 >> bit).astype(np.uint8))
        return bitmap.tobytes() if bitmap.any() else None

    def _repeated(self) -> Iterator[Hashes]:
        with self._path.open("rb", buffering=0) as file:
            for index in range(_RANGES):
                pieces = bytearray()
                for offsets in self._offsets:
                    file.seek(offsets[index])
                    pieces += file.read(offsets[index + 1] - offsets[index])
                hashes = np.frombuffer(pieces, np.uint64)
                hashes.sort()
                if len(repeats := hashes[1:][hashes[1:] == hashes[:-1]]):
                    yield repeats
