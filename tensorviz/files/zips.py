"""Random access to the members of a zip archive, which `zipfile` can only read from the start."""

import bisect
import struct
import threading
import zipfile
import zlib
from dataclasses import dataclass, replace
from io import FileIO
from typing import Any, NamedTuple

from tensorviz.core.sources.tree import MAX_ITEMS
from tensorviz.files.disk import BadFileError, File, blaming

__all__ = ["Deflated", "Entry", "entries"]

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_INPUT, _OUTPUT = 2**16, 2**20
_LEAST_SPACING, _MOST_BOOKMARKS = 2**23, 256
# Deflate spends at least two bits on every 258 bytes.
_BEST_RATIO = 1032


class Entry(NamedTuple):
    """A file in an archive. Its `packed` bytes begin at `start`, and unpack to `size`."""

    name: str
    start: int
    packed: int
    size: int
    is_deflated: bool
    crc: int


def entries(file: File) -> dict[str, Entry]:
    """List the files in an archive, having checked that it can hold what they claim."""
    with (
        file.opened() as stream,
        blaming(file.path, "its zip directory is damaged, or the file is truncated"),
        zipfile.ZipFile(stream) as archive,
    ):
        listed = [info for info in archive.infolist() if not info.is_dir()]
        if len(listed) > MAX_ITEMS:
            raise BadFileError(
                file.path, f"it has {len(listed)} members, but the limit is {MAX_ITEMS}"
            )
        if sum(info.compress_size for info in listed) > file.size:
            raise BadFileError(file.path, "its members claim more bytes than the file holds")
        return {info.filename: _entry(file, stream, info) for info in listed}


def _entry(file: File, stream: FileIO, info: zipfile.ZipInfo) -> Entry:
    name = info.filename
    ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _BEST_RATIO}.get(info.compress_type)
    if ratio is None or info.flag_bits & 1:
        raise BadFileError(file.path, f"{name} is encrypted, or packed other than by deflate")
    if info.file_size > info.compress_size * ratio:
        raise BadFileError(file.path, f"{name} claims more bytes than the file holds")
    stream.seek(info.header_offset)
    magic, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
    if magic != b"PK\3\4" or start + info.compress_size > file.size:
        raise BadFileError(file.path, f"the header of {name} is damaged")
    is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
    return Entry(name, start, info.compress_size, info.file_size, is_deflated, info.CRC)


@dataclass
class _Place:
    """How far decompression has got: bytes taken, bytes given and their checksum."""

    inflater: Any
    taken: int = 0
    given: int = 0
    crc: int = 0

    def copy(self) -> "_Place":
        return replace(self, inflater=self.inflater.copy())


class Deflated:
    """A compressed member. Bookmarks left on the way let later reads resume near their start."""

    def __init__(self, file: File, entry: Entry) -> None:
        self._file, self._entry = file, entry
        self._spacing = max(_LEAST_SPACING, entry.size // _MOST_BOOKMARKS)
        self._bookmarks: list[_Place] = []
        self._latest: _Place | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Deflated, (self._file, self._entry)

    def read(self, start: int, length: int) -> bytes:
        """Read a few bytes, such as a header, and keep no decompressor for them."""
        found = bytearray(length)
        self.fill([start], [found])
        self._latest = None
        return bytes(found)

    def fill(self, starts: list[int], rows: Any) -> None:
        """Fill each row of a byte matrix from its own place in the unpacked member."""
        with self._lock, self._file.opened() as stream:
            for start, buffer in zip(starts, rows, strict=True):
                row = memoryview(buffer)
                # It is put back only on success: an interrupted step leaves it inconsistent.
                place, self._latest = self._nearest(start), None
                while place.given < start:
                    self._inflate(stream, place, start - place.given)
                while (done := place.given - start) < len(row):
                    piece = self._inflate(stream, place, len(row) - done)
                    row[done : done + len(piece)] = piece
                self._latest = place if place.given < self._entry.size else None

    def _nearest(self, start: int) -> _Place:
        passed = bisect.bisect_right(self._bookmarks, start, key=lambda place: place.given)
        floor = self._bookmarks[passed - 1].given if passed else 0
        if self._latest and floor <= self._latest.given <= start:
            return self._latest
        return self._bookmarks[passed - 1].copy() if passed else _Place(zlib.decompressobj(-15))

    def _inflate(self, stream: FileIO, place: _Place, most: int) -> bytes:
        entry = self._entry
        stream.seek(entry.start + place.taken)
        packed = stream.read(min(_INPUT, entry.packed - place.taken))
        piece: bytes = place.inflater.decompress(packed, min(most, _OUTPUT))
        if not piece and (place.inflater.eof or not packed):
            raise BadFileError(self._file.path, f"{entry.name} holds less than it claims")
        place.taken += len(packed) - len(place.inflater.unconsumed_tail)
        place.given, place.crc = place.given + len(piece), zlib.crc32(piece, place.crc)
        if place.given == entry.size and place.crc != entry.crc:
            raise BadFileError(self._file.path, f"{entry.name} is damaged: its CRC is wrong")
        if place.given >= (len(self._bookmarks) + 1) * self._spacing:
            self._bookmarks.append(place.copy())
        return piece
