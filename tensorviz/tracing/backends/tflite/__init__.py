"""TFLite models, run on LiteRT and traced node by node. LiteRT loads with the first model."""

from tensorviz.tracing.backends.tflite.model import Model, load_model

__all__ = ["Model", "load_model"]
