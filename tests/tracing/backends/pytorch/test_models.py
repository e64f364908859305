"""Small, randomly initialised forms of GPT-2 and ResNet, with faults planted in them."""

import json
from pathlib import Path

import pytest
import torch
import transformers

import tensorviz as tv

MEMORY = 2**22  # A step holds more than this, as the full models' steps do of the default.
NOTEBOOK = Path(__file__).parents[4] / "examples" / "pytorch-gpt2.ipynb"


def gpt2():
    sizes = {"n_layer": 4, "n_embd": 64, "n_head": 2, "n_positions": 16, "vocab_size": 500}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    tokens, present = torch.randint(500, (4, 16)), torch.ones(4, 16)
    present[1, 9:] = 0
    batch = {"input_ids": tokens, "labels": tokens, "attention_mask": present}
    return transformers.GPT2LMHeadModel(config), batch, "transformer.h.2.attn.c_attn"


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 2])
    batch = {"pixel_values": torch.randn(4, 3, 64, 64), "labels": torch.tensor([0, 1, 1, 0])}
    layer = "resnet.encoder.stages.1.layers.0.layer.1.convolution"
    return transformers.ResNetForImageClassification(config), batch, layer


def train(model, batch):
    optimiser = torch.optim.AdamW(model.parameters())
    model(**batch).loss.backward()
    optimiser.step()


@pytest.mark.parametrize("make", [gpt2, resnet])
def test_a_healthy_step_and_then_one_bad_weight(make):
    model, batch, layer = make()
    trace = tv.trace(train, model, batch, memory=MEMORY)
    assert trace.steps.start > 0
    assert trace.origins() == []
    weight = model.get_submodule(layer).weight
    index = (5, 7, 1, 2)[: weight.ndim]
    weight.data[index] = torch.nan
    model.zero_grad()
    (origin,) = tv.trace(train, model, batch, memory=MEMORY).origins()
    assert (origin.op, origin.module, origin.index, origin.exact) == ("input", layer, index, True)
    assert f"`model.{layer}.weight`" in origin.headline


def test_one_bad_pixel():
    model, batch, _ = resnet()
    batch["pixel_values"][1, 2, 40, 9] = torch.nan
    (origin,) = tv.trace(train, model, batch, memory=MEMORY).origins()
    assert (origin.op, origin.index, origin.exact) == ("input", (1, 2, 40, 9), True)
    assert origin.module == "resnet.embedder.embedder.convolution"


def test_a_float16_overflow():
    model, batch, _ = gpt2()
    model.half().eval()
    model.transformer.h[1].ln_2.bias.data[3] = 100
    model.transformer.h[1].mlp.c_fc.weight.data[3, 11] = 1000
    origin = tv.trace(lambda: model(**batch).loss, memory=MEMORY).origin()
    assert (origin.root.module, origin.root.index) == ("transformer.h.1.mlp.c_fc", (0, 11))
    assert "overflows the largest float16" in origin.root.cause
    assert origin.exact
    assert origin.root.exact


def test_generation_with_a_cache_and_gradient_checkpointing():
    model, batch, layer = gpt2()
    generate = lambda: model.eval().generate(batch["input_ids"][:1, :4], max_new_tokens=3)  # noqa: E731
    assert torch.equal(tv.trace(generate).result, generate())
    model.train().activation_checkpointing_enable()
    model.get_submodule(layer).bias.data[3] = torch.nan
    (origin,) = tv.trace(train, model, batch).origins()
    assert (origin.module, origin.index, origin.exact) == (layer, (3,), True)


def test_the_notebook_runs_without_a_download(monkeypatch, capsys):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("TENSORVIZ_SMALL_MODEL", "1")
    cells = [c for c in json.loads(NOTEBOOK.read_text())["cells"] if c["cell_type"] == "code"]
    shell = InteractiveShell.instance()
    try:
        for cell in cells:
            assert not cell["outputs"]
            shell.run_cell("".join(cell["source"]), store_history=True).raise_error()
    finally:
        InteractiveShell.clear_instance()
    printed = capsys.readouterr().out
    assert "No NaN or Inf" in printed
    assert "transformer.h.3.mlp.c_fc.weight` at [5, 7]" in printed
    assert "overflows the largest float16" in printed
    assert "ignore_index" in printed
