"""The start and the end of an output that may be too long to keep."""

from __future__ import annotations

_HEAD_BYTES = 128 * 2**10


class Excerpt:
    """Keeps up to `most` bytes. It gives only whole lines, since half of a secret would not be hidden."""

    def __init__(self, most: int = 2**20) -> None:
        self._most = most
        self._kept = bytearray()
        self._left_out = 0  # bytes, after the first _HEAD_BYTES

    def add(self, data: bytes) -> None:
        self._kept += data
        excess = max(len(self._kept) - self._most, 0)
        del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
        self._left_out += excess

    def __len__(self) -> int:
        return len(self._kept)

    def __str__(self) -> str:
        if not self._left_out:
            return _whole_lines(self._kept).decode(errors="replace")
        head = _whole_lines(self._kept[:_HEAD_BYTES])
        tail = _whole_lines(self._kept[_HEAD_BYTES:].partition(b"\n")[2])
        missing = self._left_out + len(self._kept) - len(head) - len(tail)
        return (head + f"[{missing:,} bytes are left out here]\n".encode() + tail).decode(errors="replace")


def _whole_lines(data: bytearray) -> bytearray:
    return data[: data.rfind(b"\n") + 1]
