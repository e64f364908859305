"""Write a file so that a failure or an interrupt leaves any older one whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tensorviz.core.errors import TensorvizError

__all__ = ["WriteError", "replacing"]


class WriteError(TensorvizError, OSError):
    """A file could not be written."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a stream whose contents take the place of `path` once the block has ended well."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".tensorviz-{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("xb") as stream:
            if replaces := target.is_file():
                shutil.copymode(target, partial)
            yield stream
            if replaces:  # Some file systems report a full disk only now.
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(target)
    except TensorvizError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
