"""How often we and each peer name the right line, on the programs in `tests/tracing/cases`.

The programs are ours, and were made to be hard. A peer is right if it names the line where the
NaN was born, or says nothing of a healthy program.
"""

import re
import runpy
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorviz as tv
from benchmarks.harness import heading, report

CASES = Path(__file__).parents[1] / "tests" / "tracing" / "cases"
UNPLACED = 0  # It found a NaN, but named no line of the program.

Run = Callable[[], Any]


def ours(run: Run, file: str) -> int | None:
    origin = tv.trace(run).origin()
    return origin and origin.line


def errstate(run: Run, file: str) -> int | None:
    return _stopped_by(np.errstate(invalid="raise"), run, file)


def debug_nans(run: Run, file: str) -> int | None:
    import jax

    return _stopped_by(jax.debug_nans(True), run, file)


def debug_nans_without_jit(run: Run, file: str) -> int | None:
    import jax

    with jax.disable_jit():
        return debug_nans(run, file)


def detect_anomaly(run: Run, file: str) -> int | None:
    """It raises in the backward pass, and warns with the forward op's traceback."""
    import torch

    with warnings.catch_warnings(record=True) as caught, torch.autograd.detect_anomaly():
        warnings.simplefilter("always")
        try:
            run()
        except RuntimeError:
            return _last_line("".join(str(warning.message) for warning in caught), file)
    return None


def torchlens_find_nan(run: Run, file: str) -> int | None:
    import torch
    import torchlens.debug
    from torchlens.backends.torch.wrappers import unwrap_torch

    class Program(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            run()
            return x + 1  # It refuses an output that no op of its own made, such as a gradient.

    try:
        found = torchlens.debug.find_nan(Program(), torch.zeros(1))
    finally:
        unwrap_torch()
    return _last_line(found.source_line or "", file) if found.found else None


PEERS = {
    "numpy": {"np.errstate": errstate},
    "torch": {"detect_anomaly": detect_anomaly, "torchlens find_nan": torchlens_find_nan},
    "jax": {"jax_debug_nans": debug_nans, "jax_debug_nans, disable_jit": debug_nans_without_jit},
}


def core_aten_ops() -> tuple[set[str], set[str]]:
    """Give the core ATen ops that have a rule, and those that have none.

    Ops that return no tensor, or that PyTorch splits into others before we see them, are left out.
    """
    import torch

    from tensorviz.ops import has_rule
    from tensorviz.ops.rules import aten  # noqa: F401

    names = set()
    for qualified in torch._C._dispatch_get_all_op_names():
        space, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if space == "aten":
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            gives_tensors = any("Tensor" in str(result.type) for result in op._schema.returns)
            if torch.Tag.core in op.tags and gives_tensors and not op._can_decompose():
                names.add(name)
    ruled = {name for name in names if has_rule(f"aten.{name}")}
    return ruled, names - ruled


def _stopped_by(check: Any, run: Run, file: str) -> int | None:
    try:
        with check:
            run()
    except FloatingPointError as error:
        return _last_line("".join(traceback.format_tb(error.__traceback__)), file)
    return None


def _last_line(text: str, file: str) -> int:
    lines = re.findall(re.escape(Path(file).name) + r'(?:", line |:)(\d+)', text)
    return int(lines[-1]) if lines else UNPLACED


def score(find: Callable[[Run, str], int | None], paths: list[Path]) -> str:
    missed = []
    for path in paths:
        case = runpy.run_path(str(path))
        try:
            line: int | str | None = find(case["run"], str(path))
        except Exception as error:  # A peer that cannot run a program has not found its NaN.
            line = type(error).__name__
        if line != (case["EXPECT"] and case["EXPECT"]["line"]):
            missed.append(f"{path.stem.partition('_')[2]} ({line})")
    details = f"; missed (with its answer): {', '.join(missed)}" if missed else ""
    return f"{len(paths) - len(missed)} of {len(paths)}{details}"


def main() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for framework, peers in PEERS.items():
            heading(f"The right line, on the {framework} programs")
            paths = sorted(CASES.glob(f"{framework}/*.py"))
            for name, find in {"tv.trace": ours, **peers}.items():
                report(name, score(find, paths))
    ruled, unruled = core_aten_ops()
    heading("Core ATen ops")
    total = len(ruled) + len(unruled)
    report("with a rule", f"{len(ruled)} of {total}; not {', '.join(sorted(unruled))}")
