"""The zip around a trace's members, with a manifest that gives the version and each checksum."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tensorviz.files.atomic import replacing
from tensorviz.files.disk import BadFileError, File, blaming
from tensorviz.files.traces.reading import read_trace
from tensorviz.files.traces.writing import members_of
from tensorviz.files.zips import Deflated, Entry
from tensorviz.tracing.analysis.trace import Trace

__all__ = ["VERSION", "open_trace", "reduce_trace", "write_trace"]

VERSION = 1
_MANIFEST = "tvtrace.json"
_LARGEST_MANIFEST, _LARGEST_TABLE = 2**24, 2**31


def write_trace(trace: Trace, path: Path) -> None:
    members = members_of(trace)
    with replacing(path) as stream, zipfile.ZipFile(stream, "w", compresslevel=1) as archive:
        for name, parts in members.items():
            # Numbers hardly shrink, and deflating them would take twenty times as long.
            archive.compression = zipfile.ZIP_STORED if _is_data(name) else zipfile.ZIP_DEFLATED
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(parts)
        listed = {info.filename: [info.file_size, info.CRC] for info in archive.infolist()}
        manifest = {"format": "tensorviz trace", "version": VERSION, "members": listed}
        archive.writestr(_MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)


def open_trace(file: File, entries: Mapping[str, Entry]) -> Trace:
    """Read the manifest and the tables. The tensors' numbers are read when they are needed."""
    if _MANIFEST not in entries:
        raise BadFileError(file.path, f"it has no {_MANIFEST}, so it is damaged or is not a trace")
    for name, entry in entries.items():
        limit = _LARGEST_MANIFEST if name == _MANIFEST else _LARGEST_TABLE
        if entry.size > limit and (entry.is_deflated or not _is_data(name)):
            raise BadFileError(
                file.path,
                f"it is too large: {name} unpacks to {entry.size} bytes, and the limit is {limit}",
            )
    with blaming(file.path):
        manifest = json.loads(_read(file, entries, _MANIFEST))
        if (version := manifest["version"]) != VERSION:
            newer = type(version) is int and version > VERSION
            raise BadFileError(
                file.path,
                f"a newer tensorviz wrote it, in version {version} of the format, and this one "
                f"reads version {VERSION}. Upgrade tensorviz"
                if newer
                else f"it is damaged: there is no version {version!r:.40}",
            )
        listed = manifest["members"]
        for name, expected in listed.items():
            if name not in entries or [entries[name].size, entries[name].crc] != expected:
                raise BadFileError(
                    file.path, f"it is damaged: {name:.80} is missing or was changed"
                )
    read = partial(_read, file, {name: entries[name] for name in listed})
    return read_trace(read, partial(blaming, file.path))


def reduce_trace(trace: Trace) -> tuple[Any, ...]:
    """Tell `pickle` how to make a trace again."""
    return _from_members, ({name: b"".join(parts) for name, parts in members_of(trace).items()},)


def _from_members(members: dict[str, bytes]) -> Trace:
    return read_trace(members.__getitem__)


def _read(file: File, entries: Mapping[str, Entry], name: str) -> bytes:
    entry = entries[name]
    if entry.is_deflated:
        return Deflated(file, entry).read(0, entry.size)
    file.fill([entry.start], [memoryview(data := bytearray(entry.size))])
    if zlib.crc32(data) != entry.crc:
        raise BadFileError(file.path, f"{name} is damaged: its CRC is wrong")
    return data  # type: ignore[return-value]


def _is_data(name: str) -> bool:
    return name.startswith("data/")
