"""Set the project up and run it. This needs only Python 3.13 or later.

python3 run.py demo [OPTIONS]    open the tour in JupyterLab
python3 run.py test [ARGS]       run the tests; ARGS go to pytest
python3 run.py oldest [ARGS]     the same, on the oldest versions that pyproject.toml allows
python3 run.py lint              ruff, mypy, import-linter and, with Node.js 26, tsc
python3 run.py wheel             build the wheel, and try it with only its required dependencies
python3 run.py bench [NAME...]   time tensorviz beside its peers

Each Python gets its own environment, such as `.venv/3.13` for `python3.13 run.py test`.
The tests use libraries that lack builds for Pythons newer than the one in `.python-version`.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

if sys.version_info < (3, 13):  # noqa: UP036
    sys.exit(f"tensorviz needs Python 3.13 or later, and this is {sys.version.split()[0]}.")

import tomllib

ROOT = Path(__file__).resolve().parent
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
NEWEST = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
ENVIRONMENT = ROOT / ".venv" / PYTHON
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
GROUPS = PROJECT["dependency-groups"]
EXTRAS = PROJECT["project"]["optional-dependencies"]
PIP_INSTALL = ("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


def scripts(environment: Path) -> Path:
    return environment / ("Scripts" if os.name == "nt" else "bin")


def succeeds(*command: object, environment: Path = ENVIRONMENT, cwd: Path = ROOT) -> bool:
    """Run a command with an environment's programs first on the path."""
    path = os.pathsep.join([str(scripts(environment)), os.environ.get("PATH", "")])
    program, *arguments = map(str, command)
    found = shutil.which(program, path=path) or program
    return not subprocess.call([found, *arguments], cwd=cwd, env={**os.environ, "PATH": path})


def run(*command: object, **where: Path) -> None:
    if not succeeds(*command, **where):
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def install(
    extras: Iterable[str], requirements: Sequence[str] = (), environment: Path = ENVIRONMENT
) -> None:
    """Install the project, unless that was done since `pyproject.toml` last changed."""
    project = f".[{','.join(extras)}]"
    done = environment / hashlib.sha256(repr((PROJECT, project, requirements)).encode()).hexdigest()
    if done.exists():
        return
    print(f"Installing into {environment}. The first time takes a few minutes.", flush=True)
    if not shutil.which("pip", path=scripts(environment)):
        venv.create(environment, with_pip=True)
    installs = partial(succeeds, *PIP_INSTALL, environment=environment)
    for torch in (each for each in requirements if each.startswith("torch==")):
        # On Linux the default build brings gigabytes of CUDA. It is the last resort.
        if sys.platform == "linux" and not installs(f"{torch}+cpu"):
            print("Trying PyTorch's own index for its CPU build.", flush=True)
            installs("--retries=1", "--extra-index-url", CPU_TORCH_INDEX, f"{torch}+cpu")
    run(*PIP_INSTALL, "--editable", project, *requirements, environment=environment)
    done.touch()


def install_chromium(environment: Path = ENVIRONMENT) -> None:
    """Get Chromium if there is none. Failing that, the browser tests say how to."""
    python = partial(succeeds, "python", environment=environment)
    find = "from tests.browser.chromium import is_installed; raise SystemExit(not is_installed())"
    if os.environ.get("TENSORVIZ_CHROMIUM") or python("-c", find):
        return
    if shutil.which("apt-get") and os.geteuid() == 0:
        succeeds("apt-get", "update", "-qq")
        succeeds("apt-get", "install", "-qq", "--yes", "chromium", "fonts-dejavu-core")
    if not python("-c", find):
        python("-m", "playwright", "install", "chromium")


def floors() -> list[str]:
    """Pin each requirement of the project and its tests that has a lower bound to that bound."""
    every = chain(PROJECT["project"]["dependencies"], *EXTRAS.values(), GROUPS["test"])
    return [each.replace(">=", "==") for each in every if ">=" in each]


def run_tests(arguments: Sequence[str], environment: Path, pins: Sequence[str] = ()) -> None:
    install(EXTRAS, [*GROUPS["test"], *pins], environment)
    install_chromium(environment)
    run("python", "-m", "pytest", *arguments, environment=environment)


def demo(*options: str) -> None:
    install(["lab"])
    try:
        run("tensorviz", "demo", *options, cwd=Path.cwd())
    except KeyboardInterrupt:
        sys.exit(130)


def test(*arguments: str) -> None:
    run_tests(arguments, ENVIRONMENT)


def oldest(*arguments: str) -> None:
    run_tests(arguments, ENVIRONMENT.with_name(f"{PYTHON}-oldest"), floors())


def lint() -> None:
    install(EXTRAS, GROUPS["test"] + GROUPS["lint"])
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("mypy")
    run("lint-imports")
    run("npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--silent")
    run("npm", "run", "--silent", "check")


def wheel() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        venv.create(folder / "env", with_pip=True)
        where = {"environment": folder / "env", "cwd": folder}
        run("python", "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, **where)
        run(*PIP_INSTALL, *folder.glob("*.whl"), **where)
        run("python", "-I", ROOT / "tests" / "installed.py", **where)


def bench(*names: str) -> None:
    install(EXTRAS, GROUPS["test"] + GROUPS["peers"])
    install_chromium()
    run("python", "-m", "benchmarks", *names)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (demo, test, oldest, lint, wheel, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    too_new = sys.version_info[:2] > tuple(map(int, NEWEST.split(".")))
    if too_new and sys.argv[1] not in ("demo", "wheel"):
        python = shutil.which(f"python{NEWEST}") or sys.exit(f"This needs python{NEWEST}.")
        sys.exit(subprocess.call([python, __file__, *sys.argv[1:]]))
    commands[sys.argv[1]](*sys.argv[2:])
