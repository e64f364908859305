"""Make gradients under the trace match those of a plain run.

Under a dispatch mode, PyTorch avoids the formulas that branch on values. The others round
differently, and some add or lose a NaN. Each is corrected by replacing its last op.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from tensorviz.tracing.backends.pytorch.compat import current_node, in_forward_ad, saved
from tensorviz.tracing.backends.pytorch.interop import TorchInterop
from tensorviz.tracing.backends.pytorch.source_info import Where
from tensorviz.tracing.backends.pytorch.tensors import is_plain
from tensorviz.tracing.model import Doubt

__all__ = ["Formulas"]

# A function to run in place of the op, or a doubt about its result, or nothing.
Correction = Callable[[], Any] | Doubt | None

_aten, _linalg = torch.ops.aten, torch.linalg
_NEED_NO_VECTORS = (
    *(torch.norm, torch.Tensor.norm, torch.nuclear_norm, _linalg.norm, _linalg.matrix_norm),
    *(_linalg.svdvals, _linalg.eigvalsh, _linalg.cond, _linalg.matrix_rank),
)
_CHOICES = ("MaxBackward1", "MinBackward1", "MedianBackward0", "NanmedianBackward0")


class Formulas:
    def __init__(self, interop: TorchInterop) -> None:
        self._interop = interop
        self._earlier: tuple[Any, ...] = ()  # saved by the previous op of the same derivative

    def _choice(self, func: Any, args: Any, kwargs: Any, where: Where) -> Correction:
        """An element that was not chosen gets 0, and not 0 times the gradient."""
        if func is not _aten.mul.Tensor or _is_transformed("self"):
            return None
        chosen, share = args
        return None if share.ndim or share.is_cuda else lambda: torch.where(chosen, share, 0)

    def _fill(self, func: Any, args: Any, kwargs: Any, where: Where) -> Correction:
        """The fill value's gradient adds up the masked elements alone."""
        earlier, self._earlier = self._earlier, tuple(args) if func is _aten.where.self else ()
        if func is not _aten.sum.default or not earlier or _is_transformed("mask"):
            return None
        mask, gradient, _ = earlier
        return lambda: gradient.masked_select(mask).sum()

    def _product(self, func: Any, args: Any, kwargs: Any, where: Where) -> Correction:
        """Where no factor is 0, the slope is the product divided by each."""
        earlier, self._earlier = self._earlier, (func,)
        if func is not _aten.mul.Tensor or earlier == (_aten.flip.default,):
            return None
        node, (gradient, slope) = current_node(), args
        # A tensor saved through hooks can be unpacked only once. Older releases do not say if it
        # was.
        if getattr(saved(node, "self", raw=True), "unpack_hook", True):
            return Doubt.OTHER_FORMULA
        if _is_transformed("self"):
            return None
        x, result, whole = saved(node, "self"), saved(node, "result"), node.name().endswith("0")
        if zeros := int((x == 0).sum()):
            vanishes = zeros > 1 and whole and not torch.is_grad_enabled()
            return (lambda: torch.zeros_like(func(*args))) if vanishes else None
        if not whole and not saved(node, "keepdim"):
            axis = (saved(node, "dim") + 2**63) % 2**64 - 2**63  # It is saved unsigned.
            result = result.unsqueeze(axis)
        return lambda: gradient * (result / x).conj_physical().reshape(slope.shape)

    def _factorisation(self, func: Any, args: Any, kwargs: Any, where: Where) -> Correction:
        """Skip the vectors when no gradient needs them, as a plain run does."""
        call = self._interop.call
        if (
            call is None
            or call.op not in _NEED_NO_VECTORS
            or call.location.title != where.location.title
        ):
            return None
        x = next(x for x in call.operands if isinstance(x, torch.Tensor))
        differentiated = x.requires_grad and torch.is_grad_enabled()
        if differentiated or not is_plain(x) or in_forward_ad():
            return None
        setting = (*args, "L")[1] if func is _aten._linalg_eigh.default else False
        done = tuple(args[2:]) == (False,)
        return None if done else lambda: func(args[0], setting, False, **kwargs)

    # By autograd's name for the derivative, or else by the op's.
    corrections: ClassVar[dict[str, Callable[..., Correction]]] = {
        **dict.fromkeys(_CHOICES, _choice),
        **dict.fromkeys(("ProdBackward0", "ProdBackward1"), _product),
        "MaskedFillBackward1": _fill,
        **dict.fromkeys(("aten._linalg_svd", "aten._linalg_eigh"), _factorisation),
    }


def _is_transformed(name: str) -> bool:
    """Tell whether a saved tensor is wrapped, in which case a plain run has the same formula."""
    held = getattr(saved(current_node(), name, raw=True), "data", None)
    return isinstance(held, torch.Tensor) and not is_plain(held)
