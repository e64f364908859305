"""The cell magics that `%load_ext tensorviz` adds."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

from tensorviz.core.errors import BadValueError
from tensorviz.tracing.run import Run
from tensorviz.widgets.explain import OPTIONS, teach
from tensorviz.widgets.show import show

__all__ = ["register", "run_cell"]

_FIRST_LINE = re.compile(r"(?:(\w+)\s*(?:,|$))?\s*(.*)")
_OPTIONS = ("validators", "memory", "include")


def register(shell: Any) -> None:
    from IPython.core.magic import no_var_expand, output_can_be_silenced

    def trace(line: str, cell: str) -> Any:
        """Run the cell as usual, and show where its NaNs were born.

        `%%trace t` also keeps the trace as `t`. The options of `tv.trace` may follow, as in
        `%%trace t, memory=2**30`.
        """
        __tracebackhide__ = True
        return run_cell(shell, "trace", line, cell, show)

    def explain(line: str, cell: str) -> Any:
        """Run the cell as usual, and show it as a lesson, one step at a time.

        It takes what `%%trace` takes, and the options of `tv.explain`, as in
        `%%explain predict="shape"`.
        """
        __tracebackhide__ = True
        return run_cell(shell, "explain", line, cell, teach, OPTIONS)

    for magic in (trace, explain):
        shell.register_magic_function(no_var_expand(output_can_be_silenced(magic)), "cell")


def run_cell(
    shell: Any,
    magic: str,
    line: str,
    cell: str,
    display: Callable[..., None],
    extra: Sequence[str] = (),
) -> Any:
    """Trace a cell, display the trace even if the cell raises, and give the cell's own result.

    The `extra` options go to `display`.
    """
    __tracebackhide__ = True
    name, options = _read_first_line(shell, magic, line, (*_OPTIONS, *extra))
    wishes = {option: options.pop(option) for option in extra if option in options}
    run = Run(**options)
    # Blank lines stand for the magic's own, so that line numbers are the ones in the editor.
    padding = "\n" * (1 + cell[: len(cell) - len(cell.lstrip())].count("\n"))
    source = padding + shell.transform_cell(cell)
    count = shell.displayhook.prompt_count
    file = shell.compile.cache(source, count, raw_code=f"%%{magic} {line}\n{cell}# {count}")
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    if shell.should_run_async(cell, transformed_cell=source):
        raise BadValueError(f"%%{magic} cannot run a cell that awaits. Await in a cell before it.")
    trace = None
    try:
        trace = run.execute(tree, file, shell.user_ns, shell.compile.flags)
        return trace.result
    except BaseException as error:
        trace = getattr(error, "tensorviz_trace", None)
        raise
    finally:
        if trace is not None:
            if name:
                shell.user_ns[name] = trace
            display(trace, **wishes)


def _read_first_line(
    shell: Any, magic: str, line: str, known: Sequence[str]
) -> tuple[str | None, dict[str, Any]]:
    name, rest = _FIRST_LINE.match(line.strip()).groups()  # type: ignore[union-attr]
    try:
        call: Any = ast.parse(f"options({rest}\n)", mode="eval").body
        understood = not call.args and all(keyword.arg in known for keyword in call.keywords)
    except (SyntaxError, AttributeError):
        understood = False
    if not understood:
        raise BadValueError(
            f"Cannot read `%%{magic} {line}`. It takes a name for the trace, then any of "
            f"{', '.join(known)}, as in `%%{magic} t, memory=2**30`."
        )
    return name, {each.arg: shell.ev(ast.unparse(each.value)) for each in call.keywords}
