"""The format of messages to the page, which `static/render/wire.js` reads.

A message is JSON in which NumPy arrays may stand. The arrays follow the JSON as raw bytes, and
the whole is deflated, so that a notebook which saves its widgets stays small.
"""

import json
import zlib
from typing import Any

import numpy as np

__all__ = ["Json", "pack", "unpack"]

Json = dict[str, Any]

# What JavaScript has a typed array of numbers for. It would round 64-bit integers.
_DTYPES = {"uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"}
_LENGTH_BYTES = 4


def pack(message: object) -> bytes:
    """Encode a message. Arrays arrive flat, in C order; NaN and Inf may stand only in arrays."""
    body = bytearray()

    def encode(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.name not in _DTYPES:
            kind = getattr(value, "dtype", type(value).__name__)
            raise TypeError(f"Cannot send {kind} to the page. Send it as text or a narrower type.")
        start = len(body)
        body.extend(value.astype(value.dtype.newbyteorder("<"), copy=False).tobytes())
        return {"$array": [value.dtype.name, start, len(body)]}

    head = json.dumps(message, default=encode, allow_nan=False, separators=(",", ":")).encode()
    # Pictures of noise have no repeats worth searching for, and the search is the slow part.
    strategy = zlib.Z_RLE if len(body) > len(head) else zlib.Z_DEFAULT_STRATEGY
    deflate = zlib.compressobj(1, strategy=strategy)
    return (
        deflate.compress(len(head).to_bytes(_LENGTH_BYTES, "little") + head + body)
        + deflate.flush()
    )


def unpack(packed: bytes) -> Any:
    """Decode a message as the page does."""
    data = zlib.decompress(packed)
    body = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")

    def decode(value: Json) -> object:
        if "$array" not in value:
            return value
        dtype, start, stop = value["$array"]
        return np.frombuffer(data[body + start : body + stop], np.dtype(dtype).newbyteorder("<"))

    return json.loads(data[_LENGTH_BYTES:body], object_hook=decode)
