"""`explain`: run a function, and show its steps as a lesson."""

from collections.abc import Callable
from typing import Any

from tensorviz.core.errors import BadTypeError
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.run import trace as run_traced
from tensorviz.widgets.explainer.presenter import ExplainerPresenter, check_predict
from tensorviz.widgets.explainer.provenance import GivenNames
from tensorviz.widgets.show import display

__all__ = ["OPTIONS", "explain", "teach"]

OPTIONS = ("predict", "names")
"""What `explain` and `%%explain` take beyond the options of a trace."""


def teach(trace: Trace, **options: Any) -> None:
    """Display a trace as a lesson."""
    display(ExplainerPresenter(trace, **options))


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    predict: bool | str | None = None,
    names: GivenNames | None = None,
    **kwargs: Any,
) -> None:
    """Run `fn(*args, **kwargs)` once, and show where each element of each step came from.

    If the code raises, the lesson is shown first and the exception then goes on. Outside a
    notebook it prints text.

    Parameters
    ----------
    predict
        `"shape"` or `"value"` hides each result until the learner has guessed that.
    names
        Names for the axes of arguments, as in `{"x": "batch feature"}`. They follow the ops.
    **kwargs
        The options of `trace`. The rest go to `fn`.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> tv.explain(np.sum, np.arange(6).reshape(2, 3), axis=1)  # doctest: +ELLIPSIS
    Step 1 of 1 ...
      (2, 3) → (2,): axis 1 collapses and is gone.
      out[1] = 3 + 4 + 5 = 12
      With `keepdims` the same numbers would have shape (2, 1).
    """
    __tracebackhide__ = True
    if not callable(fn):
        raise BadTypeError(
            f"Cannot explain a {type(fn).__name__}. Pass the function and then its arguments, as "
            "in tv.explain(f, x). For a trace, use tv.Explainer(trace)."
        )
    predict = check_predict(predict)
    try:
        trace = run_traced(fn, *args, **kwargs)
    except Exception as error:
        if partial := getattr(error, "tensorviz_trace", None):
            teach(partial, predict=predict)
        raise
    teach(trace, predict=predict, names=names)
