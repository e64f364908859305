"""What import-linter cannot check about the source's layout."""

import ast
import graphlib
import importlib.util
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "tensorviz").rglob("*.py")
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in SOURCES.items()}


def nodes(kind):
    return [
        (name, x) for name, tree in TREES.items() for x in ast.walk(tree) if isinstance(x, kind)
    ]


def named_modules():
    """Yield the strings that name one of our modules, as `pkgutil.resolve_name` takes them."""
    for name, node in nodes(ast.Constant):
        if isinstance(node.value, str) and re.fullmatch(
            r"tensorviz(\.[a-z_]+)+(:\w*)?", node.value
        ):
            yield name, node.value.partition(":")[0]


def test_no_files_import_each_other_in_a_circle():
    """This counts imports under `TYPE_CHECKING`, inside functions and through strings too."""
    imports = {name: set() for name in SOURCES}
    for name, node in nodes(ast.Import):
        imports[name] |= {alias.name for alias in node.names}
    for name, node in nodes(ast.ImportFrom):
        full = [f"{node.module}.{alias.name}" for alias in node.names]
        imports[name] |= {each if each in SOURCES else node.module for each in full}
    for name, module in named_modules():
        imports[name].add(module)
    assert "tensorviz.tracing.model.values" in imports["tensorviz.tracing.model.steps"]
    graphlib.TopologicalSorter(imports).prepare()


def test_a_string_that_names_a_module_names_a_real_one():
    named = {module for _, module in named_modules()}
    assert named
    assert named <= SOURCES.keys()


def test_no_two_classes_share_a_name():
    counts = Counter(node.name.lstrip("_") for _, node in nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("top", ["tensorviz", "tests"])
def test_no_folder_has_more_than_twenty_files(top):
    files = [path for path in (ROOT / top).rglob("*") if path.is_file()]
    counts = Counter(path.parent for path in files if "__pycache__" not in path.parts)
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


@pytest.mark.parametrize("package", ["torch", "jax"])
def test_only_compat_uses_a_frameworks_private_names(package):
    assert importlib.util.find_spec(package)
    private = re.compile(rf"\b{package}(\.\w+)*\._(?!_)")
    tracing = [name for name in SOURCES if name.startswith(("tensorviz.tracing", "tensorviz.ops"))]
    users = [name for name in tracing if private.search(SOURCES[name].read_text("utf-8"))]
    assert [name.rpartition(".")[2] for name in users] == ["compat"]
