"""Look at what a figure really draws."""

import io

import numpy as np
from PIL import Image, ImageColor

from tensorviz.widgets.render.figures import TOKENS, to_png


def rgb(token):
    return ImageColor.getrgb(TOKENS[token])


def pixels_of(figure):
    return np.asarray(Image.open(io.BytesIO(to_png(figure))).convert("RGB"))


def colour_count(figure, token):
    """Count the pixels of a token's colour within a figure's first axes."""
    pixels = pixels_of(figure)[::-1]
    left, bottom, right, top = figure.axes[0].bbox.extents.astype(int)
    return int((pixels[bottom:top, left:right] == rgb(token)).all(axis=-1).sum())
