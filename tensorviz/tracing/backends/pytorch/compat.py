"""Every private name of PyTorch's that the back end uses. Importing this checks that they exist.

Each link leads to the code in PyTorch that defines the name, or needs it for the same reason.
"""

import contextlib
from collections.abc import Iterator
from operator import attrgetter, methodcaller
from types import CodeType
from typing import Any

import torch

from tensorviz.tracing.record.private_names import PrivateNames

_need = PrivateNames("torch", tested="2.10 to 2.16")

# A mode sees every op below autograd. Overriding `_should_skip_dynamo` avoids importing dynamo.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/utils/_python_dispatch.py
TorchDispatchMode = _need("torch.utils._python_dispatch:TorchDispatchMode")
# A compiled function that met the mode would never be compiled again, so compiling is turned off.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/_dynamo/eval_frame.py
set_stance = _need("torch.compiler:set_stance")
DYNAMO = "torch._dynamo"

# An op's schema says what it writes and views, and its kernels whether it is made of other ops.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/_ops.py
HigherOrderOperator = _need("torch._ops:HigherOrderOperator")
COMPOSITE = _need("torch._C:DispatchKey.CompositeImplicitAutograd")
has_kernel = _need("torch._C:_dispatch_has_kernel")
has_kernel_for = _need("torch._C:_dispatch_has_kernel_for_dispatch_key")
takes_numbers = _need("torch._C:_should_allow_numbers_as_tensors")
for _name in ("_schema", "_op", "_op_dk"):
    _need(f"torch:ops.aten.neg.default.{_name}")
signature_of, run_of, run_at_key_of = map(attrgetter, ("_schema", "_op", "_op_dk"))

# Autograd's sequence numbers tie a backward op to the forward op that made its node.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/fx/proxy.py
next_sequence = _need("torch.autograd:_get_sequence_nr")
# Every real node has this, but in 2.10 the abstract `Node` does not.
_need("torch._C:_functions.AccumulateGrad._sequence_nr")
sequence_of = methodcaller("_sequence_nr")
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/autograd/graph.py
current_node = _need("torch._C:_current_autograd_node")
current_backward = _need("torch._C:_current_graph_task_id")
AccumulateGrad = _need("torch._C:_functions.AccumulateGrad")
# What a node saved shows which formula a plain run would use. `_raw_saved_*` unpacks nothing.
# https://github.com/pytorch/pytorch/blob/v2.16.0/tools/autograd/gen_autograd_functions.py
_need("torch._C:_functions.ProdBackward1._saved_result")
_need("torch._C:_functions.ProdBackward1._raw_saved_self")
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/autograd/forward_ad.py
_need("torch.autograd.forward_ad:_current_level")

# A storage's use count tells if a tensor still holds it, and a version if another thread wrote.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/_inductor/cudagraph_trees.py
_use_count = _need("torch._C:_storage_Use_Count")
_need("torch:UntypedStorage._cdata")
version_of = _need("torch:Tensor._version").__get__
# A tensor inside `vmap` or `grad` has no numbers of its own.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/_tensor_str.py
is_transformed = _need("torch._C:_functorch.is_functorch_wrapped_tensor")
# Our own ops must be hidden from the user's modes, transforms and autocast.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/_C/__init__.pyi.in
_DISABLING = [
    _need(f"torch._C:{name}")
    for name in (
        "_DisableTorchDispatch",
        "DisableTorchFunction",
        "_DisableFuncTorch",
        "_DisableAutocast",
    )
]

# The frames on the stack tell an op's module and phase. A hook would turn fast paths off.
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/nn/modules/module.py
MODULE_CALL: CodeType = _need("torch.nn:Module._call_impl.__code__")
REGISTERED = r"\._(?:modules|parameters|buffers)\['([^']*)'\]"
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/autograd/__init__.py
ENGINE_CALL: CodeType = _need("torch.autograd.graph:_engine_run_backward.__code__")
SEEDING: CodeType = _need("torch.autograd:_make_grads.__code__")
# https://github.com/pytorch/pytorch/blob/v2.16.0/torch/utils/checkpoint.py
_HOOKS = _need("torch.utils.checkpoint:_checkpoint_hook.__init__.__code__")
_INNER = [code for code in _HOOKS.co_consts if getattr(code, "co_name", "") == "unpack_hook"]
if not _INNER:
    raise _need.refusal("its checkpoints have no unpack_hook")
RECOMPUTING = (*_INNER, _need("torch.utils.checkpoint:CheckpointFunction.backward.__code__"))


def is_compiled_call(code: CodeType) -> bool:
    """This is not checked, since dynamo takes seconds to import. Only a note depends on it."""
    return code.co_name == "compile_wrapper" and code.co_filename.endswith("eval_frame.py")


def is_in_use(storage: Any) -> bool:
    """Tell whether a tensor holds a storage. The storage's Python object counts as one use."""
    return bool(_use_count(storage._cdata) > 1)


def own_tensors(module: Any) -> list[tuple[str, Any]]:
    """The public methods take five times as long, and a subclass may override them."""
    entries = (*module._parameters.items(), *module._buffers.items())
    return [(name, tensor) for name, tensor in entries if tensor is not None]


def saved(node: Any, name: str, raw: bool = False) -> Any:
    return getattr(node, f"_raw_saved_{name}" if raw else f"_saved_{name}")


def in_forward_ad() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Run our own ops where no mode, transform or autocast of the user's sees them."""
    dispatch, function, transforms, autocast = _DISABLING
    with dispatch(), function(), transforms(), autocast():
        yield
