import runpy
from pathlib import Path

import pytest
import torch

import tensorviz as tv
from tensorviz.tracing.backends.pytorch import storages
from tests.tracing import answers, programs

TORCH_ONLY = [
    "{v} = xp.tensor({a}.tolist())",
    "{v} = xp.from_numpy({a}.numpy() * 2)",
    "{v} = {a}.clone(); array = {v}.numpy(); array[{i}] = {b}[{j}].numpy(); {v} = {v} + 1",
    "{v} = {a}.clone(); array = {v}.numpy(); {v}[{i}] = {b}[{j}]; {v} = xp.tensor(array + 1)",
    "{v} = {a}.clone(); xp.add({b}[{i}], 1.0, out={v}[:, {j}])",
    "{v} = {a}.clone(); xp._foreach_add_([{v}[0], {v}[2]], [{b}[{i}], {b}[{j}]])",
    "{v} = xp.empty(4, 4); {v}[:2] = {a}[2:]; {v}[2:] = {b}[:2]",
    "{v} = {a}.clone(); rows = {v}.unbind(); rows[{i}].copy_({b}[{j}]); rows[{j}].mul_(2)",
    "{v} = {a}.clone(); {v}.t_(); {v}.data.diagonal().copy_({b}[{i}])",
    "{v} = xp.where(mask, {a}.softmax({k}), {b})",
    "{v} = {a}.masked_fill(mask, {b}[{i}, {j}].item())",
    "{v} = {a}.gather({k}, mask.long() * {i})",
    "{v} = {a}.index_add({k}, xp.tensor([{i}, {j}, 0, 0]), {b})",
    "{v} = xp.nn.functional.avg_pool2d({a}[None], 3, 1, 1)[0].where(mask, {b})",
    "{v} = {a}.half().float().flip({k})",
]
TEMPLATES = programs.PORTABLE + programs.IN_PLACE + TORCH_ONLY


@answers.each_case("torch")
@pytest.mark.parametrize("memory", [2**28, 0], ids=["kept", "dropped"])
def test_case(path, memory):
    origin = answers.check(path, memory)
    assert origin is None or origin.exact == bool(memory)


def test_the_manuals_example(tmp_path):
    manual = (Path(__file__).parents[4] / "docs" / "pytorch.md").read_text()
    (script := tmp_path / "example.py").write_text(manual.split("```python")[1].split("```")[0])
    assert runpy.run_path(str(script))["origin"].exact


@pytest.mark.parametrize("small", [2**16, 0], ids=["copied", "lazy"])
def test_random_programs(tmp_path, monkeypatch, small):
    monkeypatch.setattr(storages, "_SMALL", small)
    checked = 0
    for seed in range(80):
        run = programs.write(tmp_path, seed, TEMPLATES)
        checked += programs.check(tv.trace, run, torch, seed, torch.tensor)
    assert checked > 200
