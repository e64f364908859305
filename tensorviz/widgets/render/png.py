"""Encode a picture as a PNG with a palette: a third of the size, and quicker to write."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

__all__ = ["encode"]

_PALETTE = 256
# A picture with more colours than this is a photograph, which a palette would spoil.
_MOST_COLOURS = 8192
_RGB, _ALIKE = 0xFFFFFF, 0xFCFCFC


def encode(rgba: NDArray[np.uint8], mark: str, keep: Sequence[NDArray[np.uint8]]) -> bytes:
    """Encode opaque pixels, with `mark` in the first 96 bytes. The colours `keep` stay exact."""
    image = Image.fromarray(rgba)
    counted = image.getcolors(_MOST_COLOURS)
    image = _paletted(rgba, counted, keep) if counted else image.convert("RGB")  # type: ignore[arg-type]
    notes = PngImagePlugin.PngInfo()
    notes.add_text("tensorviz", mark)
    file = io.BytesIO()
    image.save(file, "PNG", pnginfo=notes, compress_level=2)
    return file.getvalue()


def _paletted(
    rgba: NDArray[np.uint8],
    counted: Sequence[tuple[int, tuple[int, ...]]],
    keep: Sequence[NDArray[np.uint8]],
) -> Image.Image:
    """Keep the commonest colours exactly. Pillow's methods would shift them and band the ramps."""
    present = np.array([colour for _, colour in sorted(counted, reverse=True)], np.uint8)
    words = present.view("<u4")[:, 0] & _RGB
    kept = np.array(keep, np.uint32) @ np.array([1, 2**8, 2**16], np.uint32)
    ranked = np.argsort(~np.isin(words, kept), kind="stable")
    _, distinct = np.unique(words[ranked] & _ALIKE, return_index=True)
    palette = present[ranked[np.sort(distinct)[:_PALETTE]], :3]

    colours, choices = present[:, :3].astype(np.float32), palette.astype(np.float32)
    distances = (choices**2).sum(axis=1) - 2 * np.einsum("ic,cj->ij", colours, choices.T.copy())
    # Only the entries that are written take up memory.
    nearest = np.empty(_RGB + 1, np.uint8)
    nearest[words] = distances.argmin(axis=1)
    image = Image.fromarray(nearest.take(rgba.view("<u4")[..., 0] & _RGB))
    image.putpalette(palette.tobytes())
    return image
