"""Wrapped or badly saved models give either their true scores or a one-line error."""

import json

import pytest
import tiny
import torch
from losses import loss, plain_loss
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText

from aftertaste import AftertasteError, Notice


def save_with_wrong_config(folder, **changes):
    path = tiny.saved(folder) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


@pytest.mark.parametrize(
    "wrap", [torch.nn.DataParallel, lambda m: torch.compile(m, backend="eager")]
)
def test_a_wrapped_model_is_scored_as_itself(wrap):
    assert loss(wrap(tiny.model())) == plain_loss(tiny.model())


@pytest.mark.parametrize("thing", [torch.nn.Linear(2, 2), tiny.tokenizer()], ids=["layer", "other"])
def test_an_object_that_is_not_a_language_model_is_refused(thing):
    with pytest.raises(AftertasteError, match="is not a transformers model"):
        loss(thing)


def test_a_vision_language_model_is_scored_on_text(tmp_path):
    text = tiny.FAMILIES["llama"] | {"model_type": "mistral", "vocab_size": tiny.VOCABULARY}
    vision = {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
    vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    config = AutoConfig.for_model("mistral3", text_config=text, vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(tmp_path / "m")
    assert loss(tmp_path / "m") == plain_loss(model)


def test_a_config_that_disagrees_with_the_weights_is_reported(tmp_path):
    with pytest.raises(AftertasteError, match=r"shape \[400, 32\].*asks for \[420, 32\]"):
        loss(save_with_wrong_config(tmp_path / "a", vocab_size=420))
    with pytest.warns(Notice, match=r"more layers than the 2 .* model\.layers\.2\."):
        loss(save_with_wrong_config(tmp_path / "b", num_hidden_layers=2))


@pytest.mark.parametrize("prefix", ["_orig_mod", "module"])
def test_weights_saved_from_inside_a_wrapper_are_refused(tmp_path, prefix):
    path = tiny.saved(tmp_path / "m") / "model.safetensors"
    renamed = {f"{prefix}.{key}": value.clone() for key, value in load_file(path).items()}
    save_file(renamed, path, {"format": "pt"})
    with pytest.raises(AftertasteError, match=rf"such as {prefix}\..*without a wrapper"):
        loss(tmp_path / "m")


def test_a_folder_without_tokenizer_files_is_refused(tmp_path):
    tiny.model().save_pretrained(tmp_path / "m")
    with pytest.raises(AftertasteError, match="has no tokenizer files"):
        loss(tmp_path / "m", tokenizer=None)
