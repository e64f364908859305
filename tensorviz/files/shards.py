"""Checkpoints in several files, with a JSON index that says which holds each tensor."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath

from tensorviz.files.disk import BadFileError, File, MissingFileError, blaming
from tensorviz.files.members import MAX_HEADER_BYTES, Archive

__all__ = ["open_index"]


def open_index(file: File, open_shard: Callable[[File], object]) -> Archive:
    """Open the header of every shard, and give all their tensors."""
    places = _weight_map(file)
    names = list(dict.fromkeys(places.values()))
    if missing := [name for name in names if not (file.path.parent / name).exists()]:
        raise MissingFileError(
            file.path, f"{len(missing)} of its {len(names)} shards are missing, first {missing[0]}"
        )
    shards = {name: open_shard(File.at(file.path.parent / name)) for name in names}
    members = {}
    for tensor, name in places.items():
        if not isinstance(shard := shards[name], Mapping) or tensor not in shard:
            raise BadFileError(file.path, f"it lists {tensor} in {name}, which does not hold it")
        members[tensor] = shard[tensor]
    # Loaders take all that a shard holds, listed or not, so a NaN there matters too.
    for name, shard in shards.items():
        assert isinstance(shard, Mapping)
        for tensor in (tensor for tensor in shard if places.get(tensor) != name):
            members[f"{name}/{tensor}" if tensor in members else tensor] = shard[tensor]
    return Archive(file.path, members)


def _weight_map(file: File) -> dict[str, str]:
    if file.size > MAX_HEADER_BYTES:
        raise BadFileError(file.path, f"the limit for an index is {MAX_HEADER_BYTES} bytes")
    with blaming(file.path, "it is not valid JSON"):
        index = json.loads(file.read(0, file.size))
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not all(isinstance(name, str) for name in places.values()):
        raise BadFileError(
            file.path, 'it is JSON, but not an index: that has a "weight_map" from tensors to files'
        )
    for name in set(places.values()):
        if (
            PureWindowsPath(name).anchor
            or ".." in PureWindowsPath(name).parts
            or not Path(name).name
        ):
            raise BadFileError(file.path, f"its shard {name!r} is not a file within its folder")
    return places
