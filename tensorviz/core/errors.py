"""The errors that tensorviz raises on purpose. Each is also the fitting built-in."""


class TensorvizError(Exception):
    """The base of every error that tensorviz raises on purpose."""


class BadTypeError(TensorvizError, TypeError):
    """An argument is of a kind that cannot be used."""


class BadValueError(TensorvizError, ValueError):
    """An argument is of the right kind, but its value cannot be used."""


class BadIndexError(TensorvizError, IndexError, ValueError):
    """An index or an axis is out of range. Like NumPy's `AxisError`, it is both built-ins."""


class NotKeptError(TensorvizError, LookupError):
    """A trace no longer holds the values that were asked for."""


class MissingRuleError(NotKeptError):
    """A loaded trace cannot be followed through an op, because its rule needs something else."""

    def __init__(self, op: str, need: str = "") -> None:
        super().__init__(f"Cannot follow elements through {op}: that needs {need}." if need else op)


class MissingPackageError(TensorvizError, ImportError):
    """Something needs a package that is not installed."""
