"""Keep to the formulas that PyTorch uses when no dispatch mode is on.

Under a mode it avoids those that branch on values. The others round differently, and some make a
NaN where a plain run has none, or none where it has one. Each is put right at its last op.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from tensorviz.tracing.backends.pytorch.interop import TorchInterop
from tensorviz.tracing.backends.pytorch.source_info import Where
from tensorviz.tracing.backends.pytorch.tensors import is_plain

__all__ = ["Formulas"]

# What to run in the op's stead, or why its result is in doubt, or nothing.
Amendment = Callable[[], Any] | str | None

_aten, _linalg = torch.ops.aten, torch.linalg
_NEED_NO_VECTORS = (
    *(torch.norm, torch.Tensor.norm, torch.nuclear_norm, _linalg.norm, _linalg.matrix_norm),
    *(_linalg.svdvals, _linalg.eigvalsh, _linalg.cond, _linalg.matrix_rank),
)
_CHOICES = ("MaxBackward1", "MinBackward1", "MedianBackward0", "NanmedianBackward0")
_SAVED_BY_HOOKS = "a plain run may have another formula for this gradient"

_current_node = torch._C._current_autograd_node


class Formulas:
    def __init__(self, interop: TorchInterop) -> None:
        self._interop = interop
        self._earlier: tuple[Any, ...] = ()  # what the derivative's op before the last one left

    def _choice(self, func: Any, args: Any, kwargs: Any, where: Where) -> Amendment:
        """An element that was not chosen gets 0, and not 0 times the gradient."""
        if func is not _aten.mul.Tensor or _is_transformed("self"):
            return None
        chosen, share = args
        return None if share.ndim or share.is_cuda else lambda: torch.where(chosen, share, 0)

    def _fill(self, func: Any, args: Any, kwargs: Any, where: Where) -> Amendment:
        """The fill value's gradient adds up the masked elements alone."""
        earlier, self._earlier = self._earlier, tuple(args) if func is _aten.where.self else ()
        if func is not _aten.sum.default or not earlier or _is_transformed("mask"):
            return None
        mask, gradient, _ = earlier
        return lambda: gradient.masked_select(mask).sum()

    def _product(self, func: Any, args: Any, kwargs: Any, where: Where) -> Amendment:
        """Where no factor is 0, the slope is the product divided by each."""
        earlier, self._earlier = self._earlier, (func,)
        if func is not _aten.mul.Tensor or earlier == (_aten.flip.default,):
            return None
        node, (gradient, slope) = _current_node(), args
        # What was saved through hooks can be read only once. Older releases do not tell.
        if getattr(node._raw_saved_self, "unpack_hook", True):
            return _SAVED_BY_HOOKS
        if _is_transformed("self"):
            return None
        x, result, whole = node._saved_self, node._saved_result, where.node.endswith("0")
        if zeros := int((x == 0).sum()):
            vanishes = zeros > 1 and whole and not torch.is_grad_enabled()
            return (lambda: torch.zeros_like(func(*args))) if vanishes else None
        if not whole and not node._saved_keepdim:
            result = result.unsqueeze((node._saved_dim + 2**63) % 2**64 - 2**63)  # It is unsigned.
        return lambda: gradient * (result / x).conj_physical().reshape(slope.shape)

    def _factorisation(self, func: Any, args: Any, kwargs: Any, where: Where) -> Amendment:
        """Values that need no gradient are found without their vectors."""
        call = self._interop.call
        if (
            call is None
            or call.op not in _NEED_NO_VECTORS
            or call.location.title != where.location.title
        ):
            return None
        x = next(x for x in call.operands if isinstance(x, torch.Tensor))
        differentiated = x.requires_grad and torch.is_grad_enabled()
        if differentiated or not is_plain(x) or torch.autograd.forward_ad._current_level >= 0:
            return None
        setting = (*args, "L")[1] if func is _aten._linalg_eigh.default else False
        done = tuple(args[2:]) == (False,)
        return None if done else lambda: func(args[0], setting, False, **kwargs)

    # By autograd's name for the derivative, or else by the op's.
    amendments: ClassVar[dict[str, Callable[..., Amendment]]] = {
        **dict.fromkeys(_CHOICES, _choice),
        **dict.fromkeys(("ProdBackward0", "ProdBackward1"), _product),
        "MaskedFillBackward1": _fill,
        **dict.fromkeys(("aten._linalg_svd", "aten._linalg_eigh"), _factorisation),
    }


def _is_transformed(saved: str) -> bool:
    """Under `torch.func`, or on a subclass, a plain run has the formula that we are given."""
    held = getattr(getattr(_current_node(), f"_raw_saved_{saved}"), "data", None)
    return isinstance(held, torch.Tensor) and not is_plain(held)
