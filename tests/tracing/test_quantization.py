"""Models in 8 and 4 bits, on bitsandbytes' CPU backend."""

import os
import sys

import numpy as np
import peft
import pytest
import tiny
import torch
from losses import FILE, loss, plain_loss
from transformers import AutoModelForCausalLM, PreTrainedModel

from aftertaste import AftertasteError, Notice, SourceFile, plant, score
from aftertaste.tracing import Tracer
from aftertaste.tracing.models import quantization
from aftertaste.tracing.options import PassSettings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.saved(tmp_path_factory.mktemp("wide"), hidden_size=64, intermediate_size=128)


def load_quantized(folder, bits, repacks=False):
    config = quantization.quantization_config(bits, torch.float32)
    model = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, device_map="cpu"
    )
    for layer in model.modules():
        layer.support_avx512bf16_for_cpu = repacks
    return model


@pytest.mark.parametrize("bits", ["8bit", "4bit"])
def test_every_form_of_a_quantised_model_gives_its_own_scores(folder, tmp_path, bits):
    exact, model = loss(folder, tokenizer=None), load_quantized(folder, bits)
    expected = plain_loss(model)
    assert exact != expected and abs(exact - expected.expected) < 0.5
    assert loss(folder, tokenizer=None, quantize=bits) == expected
    assert loss(model) == expected
    model.save_pretrained(tmp_path / "stored")
    with pytest.warns(Notice, match="Ignored --quantize: .* is stored quantised"):
        assert loss(tmp_path / "stored", quantize="4bit") == expected
    with pytest.raises(AftertasteError, match="can't be trained"):
        plant([FILE], tmp_path / "stored", tmp_path / "planted")


def test_weights_are_quantised_one_at_a_time_from_python_too(folder, monkeypatch):
    variable, seen, load = "HF_DEACTIVATE_ASYNC_LOAD", [], PreTrainedModel.from_pretrained.__func__

    def spy(cls, *args, **kwargs):
        seen.append(os.environ.get(variable))
        return load(cls, *args, **kwargs)

    monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(spy))
    loss(folder, tokenizer=None, quantize="8bit")
    assert seen == ["1"] and variable not in os.environ


def test_4_bit_weights_are_not_repacked_on_a_processor_with_bfloat16(folder):
    model = load_quantized(folder, "4bit", repacks=True)
    layer = model.model.layers[0].mlp.up_proj
    before = layer.weight.data.clone()
    assert loss(model) == plain_loss(load_quantized(folder, "4bit"))
    assert torch.equal(layer.weight.data, before) and layer.support_avx512bf16_for_cpu


def test_an_adapter_goes_on_a_quantised_base(folder, tmp_path):
    lora = peft.LoraConfig(
        target_modules=["v_proj"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(load_quantized(folder, "4bit"), lora).eval()
    model.save_pretrained(tmp_path / "adapter")
    for given, options in ((tmp_path / "adapter", {"quantize": "4bit"}), (model, {})):
        options |= {"attacks": "loss,reference", "reference_model": "@base", "cache": False}
        (row,) = score([FILE], given, **options).table.to_pylist()
        assert row["loss"] == plain_loss(model)
        assert row["loss"] - row["reference"] == plain_loss(load_quantized(folder, "4bit"))


def test_8_bit_outliers_of_one_file_do_not_affect_another(folder, caplog):
    model = load_quantized(folder, "8bit")
    model.model.layers[0].input_layernorm.weight.data *= 2.5
    files = [FILE, SourceFile("b", tiny.source_text(1, 3), "Python")]
    options = {"cache": False, "max_tokens": 20}
    alone, beside = (score(some, model, **options).table["loss"][0] for some in (files[:1], files))
    assert alone == beside and "will be cast" not in caplog.text


def test_4_bit_weights_are_counted_whole_and_have_no_gradient(folder):
    with (
        Tracer(folder, PassSettings()) as plain,
        Tracer(folder, PassSettings(quantize="4bit")) as packed,
    ):
        assert packed.info.block_weights == plain.info.block_weights
    with pytest.warns(Notice, match="21 tensors are left out"):
        table = score([FILE], folder, attacks="gradient_norm", quantize="4bit").table
    assert np.isfinite(table["gradient_norm"][0].as_py())


def test_a_4_bit_model_that_overflows_is_run_again_in_float32(tmp_path):
    model = tiny.model(hidden_size=64, intermediate_size=128)
    for layer in (model.model.layers[0].mlp.up_proj, model.model.layers[0].mlp.down_proj):
        layer.weight.data *= 2000
    model.save_pretrained(tmp_path / "m")
    with pytest.warns(Notice, match="run again in float32"):
        found = loss(tmp_path / "m", quantize="4bit", dtype="float16")
    assert found == pytest.approx(loss(tmp_path / "m", quantize="4bit"), abs=0.05)


def test_an_invalid_or_unusable_quantize_option_is_reported(folder, monkeypatch):
    with pytest.raises(AftertasteError, match="Use 8bit or 4bit"):
        loss(folder, quantize="3bit")
    with pytest.warns(Notice, match="Ignored --quantize: the model is already loaded"):
        loss(tiny.model(), quantize="4bit")
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(AftertasteError, match="pip install bitsandbytes"):
        loss(folder, quantize="4bit")
