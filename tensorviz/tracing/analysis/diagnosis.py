"""Why a step made a NaN or Inf, and whether that was surely its own work."""

from contextlib import suppress

from tensorviz.core.errors import MissingRuleError, NotKeptError
from tensorviz.ops import diagnose as diagnose_call
from tensorviz.ops import meaning
from tensorviz.ops.call import Diagnosis, Index, Relation
from tensorviz.ops.causes import Evidence
from tensorviz.ops.causes.derivatives import in_autograd, in_jax_derivative
from tensorviz.ops.causes.frameworks import in_jax_function, in_tflite
from tensorviz.tracing.model import Bits, Doubt, History, Step, StepKind, first_marked

__all__ = ["UNSEEN_WRITE", "diagnose", "doubt_at", "rule_of", "unexplained"]

UNSEEN_WRITE = Diagnosis(
    "No traced op wrote it there.",
    "Look at the library calls and the threads that can write to this array.",
)
_UNTRACED = Diagnosis(
    "It came from code that was not traced.",
    "Look at the library call or thread that made it; include= traces inside a package.",
)
_COMPILED = Diagnosis(
    "XLA fuses and reorders ops when it compiles them, and here that changed the result.",
    "Look for a value at the edge of its domain or of its dtype, and give it a margin.",
)
# Where these ops spread a NaN depends on the kernel that PyTorch picks.
_KERNEL_BOUND = frozenset({"attention", "convolve", "convolution_backward", "attention_backward"})


def rule_of(step: Step, output: int) -> Relation | None:
    """Give a step's rule, or nothing if the live trace would have had none either.

    If only this process lacks the rule, raise: a guess could differ from the live trace's answer.
    """
    try:
        return step.relation(output)
    except MissingRuleError:
        raise
    except NotKeptError:
        return None


def diagnose(history: History, step: Step, index: Index, output: int = 0) -> Diagnosis:
    """Say why a NaN or Inf was born at one element."""
    if known := history.tables.diagnoses.get(step.serial, {}).get((output, index)):
        return known
    if step.kind is StepKind.INPUT and step.doubt:
        return _UNTRACED
    if step.kind is StepKind.COMPILED:
        return _COMPILED
    if step.kind is StepKind.ALLOCATION:
        return Diagnosis(
            f"This element was never written: {step.op} leaves memory uninitialised.",
            "Assign every element before reading it, or start from zeros.",
        )
    found = diagnose_call(step.call, index, output)
    with suppress(NotKeptError):
        found = _in_context(found, Evidence(step.call, index, output), step)
    # The last input holds the NaN that the call compared, which may have led to this Inf.
    compared = step.doubt is Doubt.COMPARED_EARLIER and step.kind is StepKind.UNRULED
    if compared and (at := first_marked(step.inputs[-1].where("nan"))) is not None:
        return Diagnosis(found.cause, found.hint, found.operands, (len(step.inputs) - 1, at))
    return found


def _in_context(found: Diagnosis, evidence: Evidence, step: Step) -> Diagnosis:
    derivative, function = step.context.derivative, step.context.function.strip("_")
    match step.context.framework:
        case "torch" if derivative:
            return in_autograd(found, evidence, derivative, step.gradients)
        case "jax" if step.phase == "backward":
            name = function if "custom_" in derivative else derivative
            return in_jax_derivative(found, evidence, name, function)
        case "jax":
            return in_jax_function(found, evidence, function)
        case "tflite":
            return in_tflite(found, evidence)
    return found


def doubt_at(history: History, step: Step, index: Index, output: int = 0) -> Doubt | None:
    """Say why the NaN or Inf at one element may not be this step's own work."""
    if step.doubt or step.context.framework != "torch":
        return step.doubt
    if meaning(step.name) in _KERNEL_BOUND and any(v.peak != v.peak for v in step.inputs):
        return Doubt.IN_OTHER_OPERAND
    # Values share the user's memory, so a C++ or Triton kernel may have overwritten this one.
    if step.outputs[output].finite:  # It was finite when it was scanned.
        return Doubt.UNSEEN_WRITE
    if (marks := unexplained(history, step)) is None:
        return Doubt.UNCHECKED
    return Doubt.UNSEEN_WRITE if marks and marks[output].mask()[index] else None


def unexplained(history: History, step: Step) -> list[Bits] | None:
    """Mark the NaNs and Infs that an op does not give when it runs again. It runs at most once."""
    known = history.tables.unexplained
    if step.serial not in known and history.rerun:
        known[step.serial] = history.rerun(step)
    return known.get(step.serial)
