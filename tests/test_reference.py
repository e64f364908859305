"""`docs/api.md` has every public name and command, as it is today."""

import functools
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import tensorviz as tv
from tensorviz import cli, magics
from tensorviz.tracing.model.steps import Step
from tensorviz.widgets.explain import OPTIONS

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
MODULES = {"tv": tv, "validators": tv.validators, "fillers": tv.fillers, "ops": tv.ops}
WITH_METHODS = [
    *(tv.Tensor, tv.Trace, tv.Inspector, tv.Debugger, tv.Explainer),
    *(tv.validators.Validator, tv.fillers.Filler, tv.ops.Op, tv.ops.Node),
]
OWNERS = MODULES | {kind.__name__: kind for kind in [*WITH_METHODS, Step]}
# Each `owner.name` or `owner.name(parameters)` in the page.
ENTRIES = re.findall(rf"`({'|'.join(OWNERS)})\.(\w+)(\([^`]*\))?`", PAGE)
NEVER_CALLED_BY_USERS = {"Trace", "Origin", "Validator", "Filler", "Recorded", "Relation"}
WIDGET_PLUMBING = {"answer", "display"}
PRESENTERS = {
    "Inspector": "tensorviz.widgets.inspector.presenter:InspectorPresenter",
    "Debugger": "tensorviz.widgets.debugger.presenter:DebuggerPresenter",
    "Explainer": "tensorviz.widgets.explainer.presenter:ExplainerPresenter",
}


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in listed if each.name != "self"]


def needs_a_signature(name, thing):
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    return callable(thing) and not is_error and name not in NEVER_CALLED_BY_USERS


def test_every_public_name_is_listed():
    names = {(owner, name) for owner, module in MODULES.items() for name in module.__all__}
    methods = {
        (kind.__name__, name)
        for kind in WITH_METHODS
        for name in vars(kind).keys() - WIDGET_PLUMBING
        if not name.startswith("_") and inspect.isroutine(getattr(kind, name))
        if not isinstance(vars(kind)[name], functools.cached_property)
    }
    assert (names | methods) - {(owner, name) for owner, name, _ in ENTRIES} == set()


def test_every_signature_is_the_real_one():
    for owner, name, written in ENTRIES:
        thing = getattr(OWNERS[owner], name)
        if written or needs_a_signature(name, thing):
            assert written, f"{owner}.{name} lacks its signature"
            assert parameters(eval(f"lambda {written[1:-1]}: 0")) == parameters(thing), name


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_attribute_exists():
    x = np.array([1.0, -1.0])
    trace = tv.trace(np.sqrt, x)
    with pytest.raises(tv.TensorValueError) as failure:
        tv.validators.NAN_CATCHER.validate(trace.result)
    results = [tv.summary(x), tv.locate(x), tv.compare(x, x), tv.compare({"x": x}, {"x": x})]
    results += [trace, trace.origin(), tv.Tensor(x), failure.value]
    samples = {type(each).__name__: each for each in results} | {"Step": trace.steps[0]}
    samples |= {name: getattr(tv, name) for name in PRESENTERS}
    rows = dict(re.findall(r"^\| `(\w+)` \| `\.([\w .]+)`", PAGE, re.M))
    assert rows.keys() == samples.keys()
    for kind, names in rows.items():
        assert [name for name in names.split(" .") if not hasattr(samples[kind], name)] == []


@pytest.mark.parametrize("widget", PRESENTERS)
def test_the_options_of_a_widget(widget):
    (written,) = re.findall(rf"^\| `{widget}` \| .* \| `([\w ]+)` \|$", PAGE, re.M)
    _, *options = inspect.signature(pkgutil.resolve_name(PRESENTERS[widget])).parameters
    positional = inspect.signature(getattr(tv, widget)).parameters
    assert set(written.split()) == set(options) - set(positional)


@pytest.mark.parametrize(("magic", "extra"), [("trace", ()), ("explain", OPTIONS)])
def test_the_options_of_a_magic(magic, extra):
    options = ", ".join(f"{name}=..." for name in (*magics._OPTIONS, *extra))
    assert f"`%%{magic} NAME, {options}`" in PAGE


def test_the_usage_of_each_command(capsys):
    def help_of(*words):
        with pytest.raises(SystemExit):
            cli.main([*words, "--help"])
        return capsys.readouterr().out

    commands = re.findall(r"^    (\w+)", help_of(), re.M)
    usages = [help_of(name).partition("\n\n")[0].removeprefix("usage:") for name in commands]
    (written,) = re.findall(r"```text\n(.*?)```", PAGE, re.S)
    assert written.split() == " ".join(usages).split()
