"""`plant`, `audit` and `demo` leave the caller's process, model and arguments as they were."""

import copy
import csv
import logging
import os
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
import tiny
import torch

from aftertaste import Dose, Notice, SourceFile, audit, demo, plant
from aftertaste.commands import demo as demonstration

FILES = [SourceFile(f"{n}.py", tiny.source_text(n, 3), "Python") for n in range(40)]
CALLS = {
    "plant": lambda model, output, **options: plant(FILES, model, output, **options),
    "audit": lambda model, output, **options: audit(
        FILES[:10], model, output, controls=FILES[10:], **options
    ),
    "demo": lambda model, output, **options: demo(output, model=model, **options),
}


@pytest.fixture(autouse=True)
def small_demo(monkeypatch):
    sizes = {"PLANTED": 4, "UNSEEN_SUSPECTS": 4, "CONTROLS": 30, "TOKENS": 32, "DOSE": Dose()}
    for name, value in sizes.items():
        monkeypatch.setattr(demonstration, name, value)


def process_state():
    return {
        "torch's generator": torch.get_rng_state().tolist(),
        "NumPy's generator": repr(np.random.get_state()[1:]) + str(np.random.get_state()[1].sum()),
        "random's generator": random.getstate(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "denormals": (torch.tensor(1e-38) / 100).item(),
        "precision": (torch.get_default_dtype(), torch.get_float32_matmul_precision()),
        "gradients": torch.is_grad_enabled(),
        "threads": (torch.get_num_threads(), torch.get_num_interop_threads()),
        "NumPy's errors": np.geterr(),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (logging.root.level, list(logging.root.handlers)),
        # Indexing would resolve the backend; the underlying dict leaves it unchosen.
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "environment": dict(os.environ),
        "folder": os.getcwd(),  # noqa: PTH109
        "csv": csv.field_size_limit(),
    }


def model_state(model, tokenizer):
    backend = tokenizer.backend_tokenizer
    return {
        "weights": {name: value.tolist() for name, value in model.state_dict().items()},
        "parameters": [(p.dtype, p.requires_grad, p.grad) for p in model.parameters()],
        "modes": [module.training for module in model.modules()],
        "hooks": [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        "config": model.config.to_dict(),
        "tokenizer": (backend.truncation, backend.padding, backend.encode_special_tokens),
    }


@pytest.mark.parametrize("command", CALLS)
def test_the_process_is_left_as_it_was(command, tmp_path):
    model = tiny.saved(tmp_path / "with-dropout", "gpt2")
    # Other libraries add warning filters and variables as they are imported.
    plant(FILES[:4], model, tmp_path / "imports")
    with torch.no_grad():
        before = process_state()
        CALLS[command](model, tmp_path / "out")
        assert process_state() == before


@pytest.mark.parametrize("command", ["plant", "audit", "demo"])
def test_a_loaded_model_and_its_tokenizer_are_left_as_they_were(command, tmp_path):
    model, tokenizer = tiny.model("gpt2").train(), copy.deepcopy(tiny.tokenizer())
    model.transformer.h[1].eval().requires_grad_(False)
    tokenizer.backend_tokenizer.enable_truncation(7)
    tokenizer.backend_tokenizer.enable_padding(length=9)
    before = model_state(model, tokenizer)
    CALLS[command](model, tmp_path, tokenizer=tokenizer)
    assert model_state(model, tokenizer) == before


def test_the_arguments_are_left_as_they_were(model_folder, tmp_path):
    arguments = {"inputs": FILES[:10], "controls": FILES[10:], "control_text_columns": ["code"]}
    before = copy.deepcopy(arguments)
    audit(model=model_folder, **arguments)
    plant(arguments["inputs"], model_folder, tmp_path, filler=arguments["controls"])
    assert arguments == before


def test_two_threads_plant_into_one_model_as_one_would(tmp_path):
    model = tiny.model("gpt2")

    def weights(name):
        planted = plant(FILES, model, tmp_path / name, tokenizer=tiny.tokenizer(), dose=Dose(3))
        return (planted.model / "model.safetensors").read_bytes()

    alone, generator = weights("alone"), torch.get_rng_state()
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(weights, "ab")) == [alone, alone]
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_demo_logs_its_events_and_notes_only_what_it_ignores(
    model_folder, tmp_path, caplog, capsys
):
    caplog.set_level(logging.INFO, "aftertaste")
    with pytest.warns(Notice) as caught:
        demo(tmp_path, model=model_folder, cache=tmp_path / "store", text_columns=["code"])
    notices = [str(each.message) for each in caught if each.category is Notice]
    assert [text for text in notices if text.startswith("Ignored")] == [
        "Ignored --text-column: the demo makes its own tables."
    ]
    assert any((tmp_path / "store").iterdir()) and not capsys.readouterr().out
    assert "Training on" in caplog.text and "Verdict: " in caplog.text
