"""Look at a 10 GB file in every way. It is sparse, so it takes no room on most disks."""

import sys
from pathlib import Path

import numpy as np

import tensorviz as tv
from tests.files.memory import resident_sizes

HOLES = [[0, 7], [31234, 49999], [49999, 0]]


def main(path):
    mapped = np.lib.format.open_memmap(path, "w+", np.float32, (50_000, 50_000))
    mapped[*np.transpose(HOLES)] = np.nan
    del mapped
    with resident_sizes() as sizes:
        x = tv.load(path)
        assert x.nbytes == 10**10
        found = tv.summary(x)
        assert (found.nan, found.zeros) == (3, x.size - 3)
        assert tv.locate(x).indices.tolist() == HOLES
        assert tv.compare(x, np.broadcast_to(np.float32(0), x.shape)).indices.tolist() == HOLES
        inspector = tv.Inspector(x)
        assert tv.plot(inspector).axes
        inspector.presenter.subject._scan[0]._thread.join()
        inspector.answer("poll", {})
        assert "NaN at [0, 7], [31234, 49999], [49999, 0]" in repr(inspector), repr(inspector)
    assert max(sizes) < 500, max(sizes)
    print(f"exact, in {max(sizes)} MiB")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    finally:
        Path(sys.argv[1]).unlink(missing_ok=True)
