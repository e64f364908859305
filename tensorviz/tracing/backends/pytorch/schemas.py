"""What the recorder needs to know about an op, read once from its schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from tensorviz.ops.arguments import leaves
from tensorviz.tracing.backends.pytorch import compat
from tensorviz.tracing.model import StepKind
from tensorviz.tracing.record.backend import Keywords

__all__ = ["Role", "Schema", "schema_of"]


Role = Literal[
    "computes",  # it reads its tensors
    "views",  # its results share the memory of its first argument
    "replaces",  # it overwrites its first argument without reading it
    "creates",  # it takes no more than shapes from its tensors
    "allocates",  # it leaves its result's memory as it found it
    "imports",  # it passes on a tensor that was made from outside data
    "exports",  # it turns one element into a Python number
    "ignored",  # it has no bearing on any numbers
    "composite",  # it is made of other ops, and reaches us whole only when autograd is off
    "branches",  # it runs one of two functions
]


@dataclass(frozen=True, slots=True)
class Schema:
    """An op overload. Arguments that it writes to are listed by position and by keyword."""

    func: Any
    name: str
    role: Role
    run: Any = None  # the op, without the Python wrapper around it
    kind: StepKind = StepKind.OP
    writes: tuple[int, ...] = ()
    outs: tuple[str, ...] = ()
    each: bool = False  # it does the same to each tensor of some lists
    mask: int | None = None  # the argument that says which gradients it returns
    reshapes: bool = False  # it changes its first argument's layout in place
    only_views: bool = False  # it gives views, and leaves its arguments as they were
    scratch: bool = False  # its extra results are for the backward pass, and may hold -inf
    tensors: tuple[int, ...] = ()  # the arguments that must be tensors, and not numbers
    custom: bool = False  # it is not one of ATen's
    training: int | None = None  # it writes only if this argument is true

    def rewrap(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Wrap numbers as tensors again: PyTorch unwraps them for a mode."""
        for i in self.tensors:
            if dtype := i < len(args) and _NUMBERS.get(type(args[i])):
                args = (*args[:i], torch.tensor(args[i], dtype=dtype), *args[i + 1 :])
        return args

    def written(self, args: Sequence[Any], kwargs: Keywords) -> list[Any]:
        """Give the tensors that a call will write to."""
        if self.training is not None and not args[self.training]:
            return []
        given = [args[i] for i in self.writes if i < len(args)]
        return _tensors_in([*given, *map(kwargs.get, self.outs)])

    @staticmethod
    def results(returned: Any, written: Sequence[Any]) -> list[Any]:
        """Give the tensors that a call returned, and then the others that it wrote to."""
        found = [returned] if type(returned) is torch.Tensor else _tensors_in([returned])
        return list({id(x): x for x in (*found, *written)}.values()) if written else found


def _tensors_in(items: Sequence[Any]) -> list[Any]:
    return [x for x in leaves(items) if isinstance(x, torch.Tensor)]


def _named(role: Role, names: str) -> dict[str, Role]:
    return dict.fromkeys(names.split(), role)


_ROLES = {
    **_named("views", "_unsafe_view unsafe_split unsafe_split_with_sizes"),
    **_named(
        "replaces",
        "copy_ fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_ "
        "log_normal_ _foreach_copy_ _foreach_zero_",
    ),
    **_named(
        "creates",
        "zeros_like ones_like full_like rand_like randn_like randint_like new_zeros new_ones "
        "new_full",
    ),
    **_named(
        "allocates", "empty empty_like empty_strided empty_permuted new_empty new_empty_strided"
    ),
    **_named("imports", "lift_fresh set_"),
    **_named("exports", "_local_scalar_dense"),
    **_named("ignored", "resize_ resize_as_ detach_ record_stream is_pinned is_same_size"),
}
# These update the running statistics, though their schemas do not say so.
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
_EACH = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_foreach_")
_OWN_KERNELS = ("CPU", "CUDA", "CompositeExplicitAutograd")
_TENSOR = torch.TensorType.get()
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_SCHEMAS: dict[int, Schema] = {}


def schema_of(func: Any) -> Schema:
    """Describe an op. The cache holds the op, so its id is not reused."""
    return _SCHEMAS.get(id(func)) or _SCHEMAS.setdefault(id(func), _describe(func))


def _describe(func: Any) -> Schema:
    if isinstance(func, compat.HigherOrderOperator):
        role: Role | None = "branches" if func.name() == "cond" else None
        return Schema(func, f"torch.{func.name()}", role or "computes", custom=True)
    signature, run = compat.signature_of(func), compat.run_of(func)
    space, _, short = signature.name.partition("::")
    name, arguments = f"{space}.{short}", signature.arguments
    if space in ("profiler", "prim"):
        return Schema(func, name, "ignored")
    if _has_kernel(func, "CompositeImplicitAutograd") and not any(
        _has_kernel(func, key) for key in _OWN_KERNELS
    ):
        return Schema(func, name, "composite")
    if short in _BATCH_NORMS:
        return Schema(func, name, "computes", run, writes=(3, 4), training=5)
    strict = not compat.takes_numbers(short)
    reshapes = torch.Tag.inplace_view in func.tags
    role = _ROLES.get(short) if space == "aten" else None
    role = role or ("views" if func.is_view or reshapes else "computes")
    written = [a for a in arguments if a.alias_info and a.alias_info.is_write and not reshapes]
    return Schema(
        func,
        name,
        role,
        run,
        {"views": StepKind.VIEW, "allocates": StepKind.ALLOCATION}.get(role, StepKind.OP),
        writes=tuple([i for i, a in enumerate(arguments) if a in written and not a.kwarg_only]),
        outs=tuple([a.name for a in written if a.kwarg_only]),
        each=short.startswith(_EACH),
        mask=next((i for i, a in enumerate(arguments) if a.name == "output_mask"), None),
        reshapes=reshapes,
        only_views=role == "views" and not reshapes,
        scratch=short.startswith(("_ctc_loss", "_scaled_dot_product")) and "backward" not in short,
        tensors=tuple([i for i, a in enumerate(arguments) if strict and a.type == _TENSOR]),
        custom=space != "aten",
        training=5 if short == "_native_batch_norm_legit" and written else None,
    )


def _has_kernel(func: Any, key: str) -> bool:
    return bool(compat.has_kernel(func.name()) and compat.has_kernel_for(func.name(), key))
