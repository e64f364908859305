"""Each format, written by its own library with each of its options."""

import json
import struct
import zipfile

import h5py
import numpy as np
import safetensors.numpy
import torch
import zarr
from numpy.lib import format as npy_format


def npy(path, x, version=None):
    with path.open("wb") as stream:
        npy_format.write_array(stream, x, version)


def npz(path, x, save=np.savez):
    with path.open("wb") as stream:
        save(stream, other=np.arange(3), x=x)


def hdf5(path, x, userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as root:
        root.create_dataset("x", data=x, **options)


def hdf5_virtual(path, x):
    hdf5(path.with_name("part.h5"), x)
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    layout[...] = h5py.VirtualSource("part.h5", "x", x.shape)
    with h5py.File(path, "w") as root:
        root.create_virtual_dataset("x", layout)


def zarr_group(path, x, zarr_format=3, **options):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    # Given as `data=`, older releases spoil a sharded array as they write it.
    group.create_array("x", shape=x.shape, dtype=x.dtype, **options)[...] = x


def zarr_zip(path, x):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=x, chunks=(2, 3, 4))


def checkpoint(path, x, layout=lambda t: t, **options):
    torch.save({"first": torch.ones(5), "x": layout(torch.from_numpy(x))}, path, **options)


def in_a_larger_storage(tensor):
    room = torch.zeros([2 * side + 1 for side in tensor.shape[::-1]], dtype=tensor.dtype)
    return room[1::2, 1::2, 1::2].permute(2, 1, 0).copy_(tensor)


def repacked(path, x, compression):
    checkpoint(original := path.with_name("original.pt"), x)
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))


def sharded(path, x, save=safetensors.numpy.save_file, index="model.safetensors.index.json"):
    path.mkdir(exist_ok=True)
    shards = {"other": "model-00001-of-00002", "x": "model-00002-of-00002"}
    save({"other": np.arange(3)}, path / shards["other"])
    save({"x": x}, path / shards["x"])
    (path / index).write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def save_torch(tensors, path):
    torch.save({name: torch.from_numpy(x) for name, x in tensors.items()}, path)


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


WRITERS = {
    "npy": npy,
    "npy version 2": lambda path, x: npy(path, x, (2, 0)),
    "npy version 3": lambda path, x: npy(path, x, (3, 0)),
    "npy fortran": lambda path, x: npy(path, np.asfortranarray(x)),
    "npy big-endian": lambda path, x: npy(path, x.astype(">f4")),
    "npz": npz,
    "npz compressed": lambda path, x: npz(path, x, np.savez_compressed),
    "npz compressed fortran": lambda path, x: npz(path, np.asfortranarray(x), np.savez_compressed),
    "safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, path, {"a": "b"}),
    "safetensors sharded": sharded,
    "torch": checkpoint,
    "torch parameter": lambda path, x: checkpoint(path, x, torch.nn.Parameter),
    "torch view": lambda path, x: checkpoint(path, x, in_a_larger_storage),
    "torch repacked": lambda path, x: repacked(path, x, zipfile.ZIP_STORED),
    "torch deflated": lambda path, x: repacked(path, x, zipfile.ZIP_DEFLATED),
    "torch sparse": lambda path, x: checkpoint(path, x, torch.Tensor.to_sparse),
    "torch sharded": lambda path, x: sharded(path, x, save_torch, "pytorch_model.bin.index.json"),
    "hdf5": hdf5,
    "hdf5 big-endian": lambda path, x: hdf5(path, x.astype(">f8")),
    "hdf5 user block": lambda path, x: hdf5(path, x, userblock_size=1024),
    "hdf5 gzip": lambda path, x: hdf5(path, x, chunks=(2, 3, 4), compression="gzip", shuffle=True),
    "hdf5 lzf": lambda path, x: hdf5(path, x, compression="lzf", fletcher32=True),
    "hdf5 virtual": hdf5_virtual,
    "zarr array": lambda path, x: zarr.create_array(path, data=x, chunks=(2, 3, 4), overwrite=True),
    "zarr 2 fortran": lambda path, x: zarr_group(path, x, 2, chunks=(2, 3, 4), order="F"),
    "zarr sharded": lambda path, x: zarr_group(path, x, chunks=(2, 3, 4), shards=(4, 6, 8)),
    "zarr zip": zarr_zip,
}
