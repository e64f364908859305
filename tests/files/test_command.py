"""`tensorviz show`, and comparing collections."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import tensorviz as tv
from tensorviz.cli import main
from tests.files.writers import safetensors_bytes
from tests.tracing.backends.tflite.building import Graph


@pytest.fixture
def show(capsys, tmp_path, monkeypatch):
    """Give a way to run the command beside a healthy checkpoint and a broken one."""
    monkeypatch.chdir(tmp_path)
    good = {"a": torch.ones(2, 3), "b": torch.ones(4, dtype=torch.bfloat16), "c": torch.ones(1)}
    bad = {name: tensor.clone() for name, tensor in good.items()}
    bad["a"][0, 1], bad["b"][2] = -torch.inf, torch.nan
    safetensors.torch.save_file(good, "good.safetensors")
    torch.save(bad | {"note": "text"}, "bad.pt")
    return lambda *words: (main(["show", *words]), *capsys.readouterr())


def test_the_table_has_the_bad_tensors_first_with_their_indices(show):
    status, out, _ = show("bad.pt")
    assert status == 0
    assert out.splitlines() == [
        "bad.pt: 3 tensors · 11 elements · 36 B · 2 with NaN or Inf",
        "! b     bfloat16 [4] · 3 finite, equal to 1 · 1 NaN",
        "      1 element: NaN at [2]",
        "! a     float32 [2 × 3] · 5 finite, equal to 1 · 1 -Inf",
        "      1 element: -Inf at [0, 1]",
        "  c     float32 [1] · 1",
        "  note  not a tensor: str",
    ]


def test_json_and_exit_statuses(show):
    status, out, _ = show("bad.pt", "--json", "--fail-on-nan")
    report = json.loads(out)
    assert (status, report["nan"], report["others"]) == (1, 1, {"note": "not a tensor: str"})
    indices = {tensor["name"]: tensor["indices"] for tensor in report["tensors"]}
    assert indices == {"a": {"neginf": [[0, 1]]}, "b": {"nan": [[2]]}, "c": {}}
    assert show("good.safetensors", "--fail-on-nan", "--fail-on-inf")[0] == 0
    np.save("inf.npy", [np.inf])
    assert [show("inf.npy", flag)[0] for flag in ("--fail-on-nan", "--fail-on-inf")] == [0, 1]
    assert show("gone.npy")[::2] == (
        2,
        f"tensorviz: Cannot read {os.getcwd()}{os.sep}gone.npy: there is no such file.\n",
    )


def test_a_tensor_that_cannot_be_read_is_not_passed_as_healthy(show, tmp_path):
    header = {"x": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}
    (tmp_path / "f4").write_bytes(safetensors_bytes(header, b"\0"))
    status, out, err = show("f4", "--fail-on-nan")
    assert status == 2
    assert "? x  Cannot read a tensor of dtype F4" in out
    assert "went unchecked" in err


def test_a_long_table_is_whole_and_its_names_stay_text(show):
    np.savez("many.npz", **{f"\x1b[2J{i}": [np.nan] * (i % 2) for i in range(300)})
    out = show("many.npz")[1]
    assert (
        out.count("\\x1b[2J"),
        out.count("\x1b"),
        out.count("is NaN") + out.count("NaN at"),
    ) == (300, 0, 150)


def test_two_files(show):
    status, out, _ = show("bad.pt", "good.safetensors")
    assert (status, out.splitlines()[0]) == (0, "2 of 3 tensors differ")
    status, out, _ = show("bad.pt", "good.safetensors", "--json", "--fail-on-difference")
    assert (status, [one["indices"] for one in json.loads(out)["tensors"]]) == (
        1,
        [[[0, 1]], [[2]], []],
    )
    assert show("bad.pt", "bad.pt", "--fail-on-difference")[:2] == (0, "3 tensors equal\n")
    np.save("one.npy", [1.0]), np.save("zero.npy", [0.0])
    assert json.loads(show("one.npy", "zero.npy", "--json")[1])["max_rel"] == "inf"
    assert show("one.npy", "zero.npy", "--atol=2", "--fail-on-difference")[0] == 0
    assert show("bad.pt", "bad.pt", "--fail-on-nan")[0] == show("bad.pt", "--rtol=0")[0] == 2


def test_a_tflite_model(show, tmp_path, capsys):
    graph = Graph()
    weight = graph.constant(np.float32([1, np.nan]), name="w")
    graph.node("ADD", [graph.input((2,)), weight], (2,), "Add")
    (tmp_path / "m.tflite").write_bytes(graph.content())
    assert tv.load("m.tflite")(np.float32([2, 2]))[0] == 3
    tv.show(tv.load("m.tflite"))
    assert "NaN at [1]" in capsys.readouterr().out
    assert show("m.tflite", "--fail-on-nan")[0] == 1


def test_collections_are_compared_by_path():
    x = np.ones(2)
    found = tv.compare(
        {"a": {"b": x}, "a.b": x, "s": x, "l": x}, {"a": {"b": x}, "a.b": x * 3, "s": x[:1], "r": x}
    )
    assert (bool(found), found.count, found.max_abs, found["a.b"].equal) == (False, 2, 2, True)
    assert found.unmatched == {
        "l": "only in the first",
        "r": "only in the second",
        "s": "shape (2,) against (1,)",
    }
    model = torch.nn.Linear(2, 2)
    assert tv.compare(model, model.state_dict()).equal
    assert not tv.compare({"a": x, "b": x}, {"a": x}).equal


def test_a_plain_terminal_and_nothing_that_is_slow_to_start(show):
    code = """
import sys, tensorviz.cli
tensorviz.cli.main()
print(*{"torch", "numba", "tensorviz.ops"} & set(sys.modules))
"""
    command = [sys.executable, "-c", code, "show", "large.npy"]
    np.save("large.npy", np.ones(2**22, np.float32))
    out = subprocess.check_output(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, text=True
    )
    assert out.startswith("large.npy: 1 tensor | 4,194,304 elements")
    assert out.endswith("\n\n")
