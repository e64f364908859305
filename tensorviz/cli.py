"""The `tensorviz` command."""

import argparse
import ast
import contextlib
import importlib.resources
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from tensorviz.core.errors import BadValueError, MissingPackageError, TensorvizError
from tensorviz.core.jit import postpone

__all__ = ["main"]

_FOUND, _REFUSED, _INTERRUPTED = 1, 2, 128 + signal.SIGINT
_LAB = {"jupyterlab": "jupyterlab", "sklearn": "scikit-learn"}
_WRITTEN_BY_JUPYTER = ("JUPYTER_DATA_DIR", "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        status: int = options.command(options)
    except TensorvizError as error:
        print(f"tensorviz: {error}", file=sys.stderr)
        return _REFUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensorviz", description="A visual debugger for tensors.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="open the tour in JupyterLab")
    demo.add_argument(
        "--folder", type=Path, default=Path("tensorviz-demo"), help="where the copy goes"
    )
    demo.add_argument("--port", type=int, help="the port to listen on, on loopback")
    demo.add_argument("--no-browser", action="store_true", help="only print the address")
    demo.set_defaults(command=_demo)

    show = commands.add_parser(
        "show", help="list a file's tensors, compare two files, or give a saved trace's verdict"
    )
    show.add_argument("file", metavar="FILE")
    show.add_argument("other", nargs="?", metavar="REFERENCE", help="compare with this file")
    show.add_argument("--json", action="store_true", help="print JSON")
    for what in "NaN", "Inf", "difference":
        flag = f"--fail-on-{what.lower()}"
        show.add_argument(flag, action="store_true", help=f"exit with 1 on any {what}")
    show.add_argument("--rtol", type=float, help="the relative tolerance of a comparison")
    show.add_argument("--atol", type=float, help="the absolute tolerance of a comparison")
    show.add_argument("--limit", type=int, default=100, help="indices for each tensor in JSON")
    show.add_argument("--dtype", help="the type of bytes that NumPy saved, such as bfloat16")
    show.set_defaults(command=_show)

    trace = commands.add_parser(
        "trace", help="run a script, and exit with 1 if it ends with a NaN or Inf"
    )
    trace.add_argument("--memory", type=float, metavar="BYTES", help="what the trace may hold")
    trace.add_argument(
        "--include", action="append", default=[], metavar="PACKAGE", help="trace inside it"
    )
    trace.add_argument(
        "--save", action="append", default=[], metavar="PATH", help="write it as .tvtrace or .html"
    )
    trace.add_argument(
        "--json", action="store_true", help="print JSON, and send the script's output to stderr"
    )
    trace.add_argument("script", metavar="SCRIPT.py")
    trace.add_argument("args", nargs=argparse.REMAINDER, metavar="ARGS")
    trace.set_defaults(command=_trace)
    return parser


def _demo(options: argparse.Namespace) -> int:
    if missing := [name for module, name in _LAB.items() if not importlib.util.find_spec(module)]:
        raise MissingPackageError(
            f"The demo needs the [lab] extra. Install it with: pip install {' '.join(missing)}"
        )
    notebook = options.folder.resolve() / "tour.ipynb"
    try:
        notebook.parent.mkdir(parents=True, exist_ok=True)
        if not notebook.exists():
            notebook.write_bytes(_tour())
    except OSError as error:
        raise BadValueError(f"Cannot write {notebook}: {error.strerror}. Try --folder.") from None
    command = [sys.executable, "-m", "jupyterlab", notebook.name, "--ip=127.0.0.1"]
    command += [f"--port={options.port}"] * (options.port is not None)
    command += ["--no-browser"] * options.no_browser
    command += ["--allow-root"]  # Containers run as root. The token still guards the server.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as spare,
        subprocess.Popen(command, cwd=notebook.parent, env=_lab_environment(spare)) as lab,
    ):
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches JupyterLab by itself.
        signal.signal(signal.SIGTERM, lambda *_: lab.terminate())
    return lab.returncode


def _lab_environment(spare: str) -> dict[str, str]:
    """Have Jupyter take this Python's kernel, and write to `spare` if it cannot write at home."""
    defaults = {"JUPYTER_PREFER_ENV_PATH": "1"}
    home = os.path.expanduser("~")
    if not (os.path.isdir(home) and os.access(home, os.W_OK)):
        defaults |= {name: os.path.join(spare, name) for name in _WRITTEN_BY_JUPYTER}
    return defaults | dict(os.environ)


def _tour() -> bytes:
    """A wheel has the tour inside the package, and a checkout has it among the examples."""
    shipped = importlib.resources.files("tensorviz") / "tour.ipynb"
    source = shipped if shipped.is_file() else Path(__file__).parents[1] / "examples" / "tour.ipynb"
    return source.read_bytes()


def _show(options: argparse.Namespace) -> int:
    from tensorviz.listing import show_files

    postpone()
    return _FOUND * show_files(options)


def _trace(options: argparse.Namespace) -> int:
    from tensorviz.reporting import report_trace
    from tensorviz.tracing.run import DEFAULT_MEMORY, Run

    file = os.path.abspath(options.script)
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise BadValueError(f"Cannot read {options.script}: {error.strerror}.") from None
    targets = [_writable(path) for path in options.save]
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = file
    sys.argv = [options.script, *options.args]
    sys.path[0] = os.path.dirname(os.path.realpath(file))
    run = Run(
        memory=DEFAULT_MEMORY if options.memory is None else options.memory, include=options.include
    )
    postpone()
    status, trace = 0, None
    with _output_to_stderr() if options.json else contextlib.nullcontext():
        try:
            trace = run.execute(ast.parse(source, file), file, vars(script), result=False)
        except BaseException as error:
            trace, status = getattr(error, "tensorviz_trace", None), _ending(error, file)
    if trace is None:
        return status
    report_trace(trace, options.json)
    for target in targets:
        trace.save(target)
    return status or _FOUND * bool(trace.origins())


def _writable(path: str) -> Path:
    """Refuse now, and not after a long run. The script may change the working directory."""
    from tensorviz.saving import target_of

    target = target_of(path).absolute()
    try:
        if target.is_dir():
            raise BadValueError(f"Cannot write {path}: it is a folder.")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise BadValueError(f"Cannot write {path}: {error.strerror}.") from None
    return target


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Redirect the descriptor, so that C code and child processes leave the JSON alone too."""
    stream, saved = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout = stream
        stream.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _ending(error: BaseException, file: str) -> int:
    """Do what Python does with an exception that ends a script, and give the exit status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename != file:
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry)
    return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
