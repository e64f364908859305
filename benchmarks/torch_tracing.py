"""What tracing adds to a training step of a transformer encoder, against its peers."""

import warnings

import torch
import torchlens
from torchlens.backends.torch.wrappers import unwrap_torch
from torchlens.options import CaptureOptions

import tensorviz as tv
from benchmarks.harness import heading, measure, report

LAYERS = 4
SIZES = ((256, 8, 128), (32, 2, 16))  # width, sequences, tokens
TORCHLENS_TARGET = 5


def compare(width: int, sequences: int, tokens: int) -> None:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)
    x = torch.randn(sequences, tokens, width)

    def step() -> torch.Tensor:
        model.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    def anomaly() -> None:
        with torch.autograd.set_detect_anomaly(True):
            step()

    def lens() -> None:
        model.zero_grad()
        log = torchlens.trace(
            model, x, capture=CaptureOptions(backward_ready=True, save_grads=True)
        )
        log.log_backward(log[log.output_layers[0]].out.square().mean())
        log.cleanup()

    heading(f"Forward and backward, width {width} on {sequences} x {tokens} tokens")
    contenders = {"plain": step, "tv.trace": lambda: tv.trace(step).origin(), "anomaly": anomaly}
    times = measure(contenders, seconds=8)
    # It goes last and alone, because it leaves PyTorch's functions wrapped.
    times |= measure({"torchlens": lens}, seconds=1)
    unwrap_torch()
    plain, ours = times["plain"], times["tv.trace"]
    report("plain step", f"{plain * 1e3:.3g} ms")
    report("tv.trace, and asking for the origin", f"{ours / plain:.2f}x a plain step")
    for name, key, target in (
        ("detect_anomaly", "anomaly", 1),
        ("torchlens", "torchlens", TORCHLENS_TARGET),
    ):
        ratio = times[key] / ours
        verdict = f"{ratio:.2f}x ours, target {target}x {'met' if ratio >= target else 'MISSED'}"
        report(name, f"{times[key] / plain:.2f}x a plain step: {verdict}")


def main() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for size in SIZES:
            compare(*size)
