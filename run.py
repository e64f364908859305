"""Set the project up in `.venv`, and run it. This needs only Python 3.11 or later.

python3 run.py demo [OPTIONS]    open the tour in JupyterLab
python3 run.py test [ARGS]       run the tests; ARGS go to pytest
python3 run.py lint              ruff, mypy, import-linter and tsc
python3 run.py wheel             build the wheel, and try it with only its required dependencies
python3 run.py bench [NAME...]   time tensorviz beside its peers
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"tensorviz needs Python 3.11 or later, and this is {sys.version.split()[0]}.")

import tomllib

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROJECT = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
GROUPS = tomllib.loads(PROJECT)["dependency-groups"]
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


def install(extras: str, *groups: str) -> None:
    """Install the project, unless that was done since `pyproject.toml` last changed."""
    done = ENVIRONMENT / hashlib.sha256(repr((PROJECT, extras, groups)).encode()).hexdigest()
    if done.exists():
        return
    print(f"Installing into {ENVIRONMENT}. The first time takes a few minutes.", flush=True)
    if not shutil.which("pip", path=scripts(ENVIRONMENT)):
        venv.create(ENVIRONMENT, with_pip=True)
    requirements = [requirement for group in groups for requirement in GROUPS[group]]
    pip = ("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    for torch in (each for each in requirements if each.startswith("torch==")):
        # On Linux the default build brings gigabytes of CUDA. It is the last resort.
        if sys.platform == "linux" and not succeeds(*pip, f"{torch}+cpu"):
            print("Trying PyTorch's own index for its CPU build.", flush=True)
            succeeds(*pip, "--retries=1", "--extra-index-url", CPU_TORCH_INDEX, f"{torch}+cpu")
    run(*pip, "--editable", f".[{extras}]", *requirements)
    done.touch()


def install_chromium() -> None:
    """Get Chromium if there is none. Failing that, the browser tests say how to."""
    find = "from tests.browser.chromium import is_installed; raise SystemExit(not is_installed())"
    if os.environ.get("TENSORVIZ_CHROMIUM") or succeeds("python", "-c", find):
        return
    if shutil.which("apt-get") and os.geteuid() == 0:
        succeeds("apt-get", "update", "-qq")
        succeeds("apt-get", "install", "-qq", "--yes", "chromium", "fonts-dejavu-core")
    if not succeeds("python", "-c", find):
        succeeds("python", "-m", "playwright", "install", "chromium")


def demo(*options: str) -> None:
    install("lab")
    try:
        run("tensorviz", "demo", *options, cwd=Path.cwd())
    except KeyboardInterrupt:
        sys.exit(130)


def test(*arguments: str) -> None:
    install("lab,files,tflite", "test")
    install_chromium()
    run("python", "-m", "pytest", *arguments)


def lint() -> None:
    install("lab,files,tflite", "test", "lint")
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
        run("python", "-m", "pip", "install", "--quiet", *folder.glob("*.whl"), **where)
        run("python", "-I", ROOT / "tests" / "installed.py", **where)


def bench(*names: str) -> None:
    install("lab,files,tflite", "test", "peers")
    install_chromium()
    run("python", "-m", "benchmarks", *names)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (demo, test, lint, wheel, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
