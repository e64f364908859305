"""What is known of one PyTorch storage: the writes that make up its contents, and its views."""

from collections.abc import Callable
from typing import Any, Protocol
from weakref import ref

from tensorviz.tracing.backends.pytorch.compat import unobserved, version_of
from tensorviz.tracing.backends.pytorch.values import Key, TorchValue
from tensorviz.tracing.model import Location

__all__ = ["StorageState", "version"]


class _Mirror(Protocol):
    """A NumPy array on the same memory."""

    def sync(self, location: Location) -> None: ...
    def publish(self, written: TorchValue, location: Location) -> None: ...


class StorageState:
    """A value is alive while it is in `values` or `layers`, and a tensor holds the storage.

    Every value that borrows the storage is in one of those or in `former`, so that it can be
    copied before a write.
    """

    blank = False  # some of it may be uninitialised, so its values stay lazy until an op reads them
    shared = False  # NumPy can write to it, and no op would say so
    mirror: _Mirror | None = None
    _covered = -1  # its size when the layers were last found to cover it

    def __init__(self, storage: Any, tensor: Any) -> None:
        # The highest version counter that the writes seen so far can explain, and whose counter it
        # is.
        self.version, self.owner = version(tensor), id(tensor)
        self.storage: Callable[[], Any] = ref(storage)
        self.values: dict[Key, TorchValue] = {}  # what each view holds now
        self.layers: list[TorchValue] = []  # each written over those before it
        self.former: list[ref[TorchValue]] = []

    def is_covered(self, storage: Any) -> bool:
        """Tell whether the layers account for every element, so that any view can be read off."""
        if self._covered != (size := storage.nbytes()):
            self._covered = size if self.layers and self.layers[0].fills(storage) else -1
        return bool(self._covered == size)

    def borrowers(self) -> set[TorchValue]:
        return {
            *self.values.values(),
            *self.layers,
            *filter(None, (held() for held in self.former)),
        }

    def add_view(self, value: TorchValue) -> None:
        """Add a view. Of two equal views the more direct is kept, so that paths stay short."""
        known = self.values.get(value.key)
        if known is not None and known.depth < value.depth:
            self.former.append(ref(value))
            return
        if known is not None:
            self.former.append(ref(known))
        self.values[value.key] = value

    def add_layer(self, value: TorchValue, replaced: bool) -> None:
        """Put a write on top. It is `replaced` if the old numbers were not read."""
        whole = value.fills(value.data)
        below = () if whole else (layer for layer in self.layers if layer.key != value.key)
        self.layers = [*below, value]
        self.values[value.key] = value
        self.blank = self.blank and not (whole and replaced)

    def merge_layers(self, value: TorchValue) -> None:
        self.former += map(ref, self.layers)
        self.layers = [value]

    def under(self, target: TorchValue) -> list[TorchValue]:
        """Give the values that a write to `target` changes."""
        whole = target.fills(target.data)
        return [value for value in self.borrowers() if whole or value.overlaps(target)]

    def secure(self) -> None:
        """Copy the values out of the user's storage, all at once if one value fills it."""
        storage = self.storage()
        values = [value for value in self.borrowers() if value.borrows]
        if (
            len(values) > 1
            and all(v.intact() for v in values)
            and any(v.fills(storage) for v in values)
        ):
            with unobserved():
                copy = values[0].data.clone()
            for value in values:
                value.fill(copy)
        else:
            for value in values:
                value.secure()
        self.mirror, self.shared, self.version = None, False, 2**63


def version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else version_of(tensor)
