"""Time our code and its peers side by side, and print the ratio against a target."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

from tensorviz.core.pool import imap, usable_cpus

Work = Callable[[], object]

BANDWIDTH_TARGET = 0.7
_FEWEST_ROUNDS = 3
_SHORTEST_TIMING = 0.005


def measure(contenders: Mapping[str, Work], seconds: float = 0.5) -> dict[str, float]:
    """Give each contender's median time per call, after a warm-up.

    Contenders take turns, so that a change in the machine's load falls on all of them.
    """
    for work in contenders.values():
        work()
    calls = {name: int(_SHORTEST_TIMING / _time(work, 1)) + 1 for name, work in contenders.items()}
    rounds: list[dict[str, float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        rounds.append({name: _time(work, calls[name]) for name, work in contenders.items()})
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def race(
    name: str,
    ours: Work,
    peers: Mapping[str, Work],
    target: float | None = None,
    *,
    bare: Work | None = None,
    seconds: float = 0.5,
) -> float:
    """Print and return how many times faster `ours` is than the fastest peer.

    `bare` only reads the same memory. Where the target would need more than the memory's
    bandwidth, 70% of that speed meets it.
    """
    times = measure({"ours": ours, **peers, **({"bare read": bare} if bare else {})}, seconds)
    fastest = min(times[peer] for peer in peers)
    ratio = fastest / times["ours"]
    verdict = f"{ratio:6.2f}x"
    if target is not None:
        allowed = max(fastest / target, times.get("bare read", 0) / BANDWIDTH_TARGET)
        verdict += f"  target {target:.2g}x {'met' if times['ours'] <= allowed else 'MISSED'}"
    if bare:
        verdict += f"  {times['bare read'] / times['ours']:.0%} of a bare read"
    details = ", ".join(f"{who} {_duration(took)}" for who, took in times.items())
    report(name, f"{verdict}  ({details})")
    return ratio


def bare_read(*arrays: np.ndarray) -> Work:
    """Give work that only reads the arrays' memory, in one vectorised call for each CPU."""
    parts = []
    for array in arrays:
        forward = array.T if array.flags.f_contiguous else array
        words = forward.view(f"u{array.itemsize}")
        parts += np.array_split(words, len(usable_cpus()))
    return lambda: list(imap(np.max, parts))


def heading(text: str) -> None:
    """Start a group of rows."""
    print(f"\n{text}", flush=True)


def report(name: str, text: str) -> None:
    """Print one row."""
    print(f"  {name:<36}{text}", flush=True)


def _time(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return max(time.perf_counter() - start, 1e-7) / calls


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
