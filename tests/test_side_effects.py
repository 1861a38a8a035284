"""A call leaves the caller's process and model unchanged, even while other threads use them."""

import copy
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny
import torch

from aftertaste import SourceFile, fit, score

FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python", n % 2 == 0) for n in range(48)]


def test_global_state_is_unchanged(model_folder, tmp_path):
    rows = (f'{n},"{file.content}",{int(file.label)}' for n, file in enumerate(FILES))
    (tmp_path / "in.csv").write_text("\n".join(["id,content,label", *rows]))
    program = """
import csv, logging, os, random, sys, warnings
import numpy, sklearn.linear_model, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
table, model = sys.argv[1:]
AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
import aftertaste
from aftertaste._util.process import tune_process

def state():
    return [
        csv.field_size_limit(), warnings.showwarning, dict(os.environ), random.getstate(),
        numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.get_num_threads(), torch.is_grad_enabled(), tune_process.cache_info().currsize,
        logging.root.handlers[:], logging.getLogger("aftertaste").handlers[:],
    ]

before = state()
detector = aftertaste.fit(table, model, method="sersem", max_tokens=16)
aftertaste.score(table, model, attacks="pac,gradient_norm", detector=detector)
print([place for place, (a, b) in enumerate(zip(before, state())) if a != b])
"""
    command = [sys.executable, "-c", program, tmp_path / "in.csv", model_folder]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_training_modes_and_requires_grad_are_restored():
    model, tokenizer = tiny.model("gpt2").train(), copy.deepcopy(tiny.tokenizer())
    model.transformer.h[1].eval().requires_grad_(False)
    tokenizer.backend_tokenizer.enable_truncation(7)

    def state():
        modes = [(m.training, len(m._forward_hooks), set(vars(m))) for m in model.modules()]
        weights = [(p.requires_grad, p.grad) for p in model.parameters()]
        return modes, weights, tokenizer.backend_tokenizer.to_str()

    before = state()
    score(FILES[:2], model, tokenizer=tokenizer, attacks="loss,gradient_norm")
    assert state() == before


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_threads_share_a_model_with_each_other_and_with_its_owner(family):
    model, ids, done = tiny.model(family), torch.arange(20)[None], threading.Event()
    options = {"tokenizer": tiny.tokenizer(), "cache": False, "batch_tokens": 64}
    cheap = fit(FILES, model, cost=0.5, **options)
    jobs = [{}, {"detector": cheap}, {"attacks": "gradient_norm"}]

    def scored(job):
        return score(FILES[:24], model, **options, **job).table.columns[-1].to_numpy()

    def own_passes():
        with torch.no_grad():
            while not done.is_set():
                torch.testing.assert_close(model(ids).logits, logits)

    expected, logits = [scored(job) for job in jobs], model(ids).logits.detach()
    with ThreadPoolExecutor(4) as threads:
        owner = threads.submit(own_passes)
        try:
            found = list(threads.map(scored, jobs))
        finally:
            done.set()
        owner.result()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_events_go_through_logging(model_folder, caplog, capsys):
    with caplog.at_level(logging.DEBUG, "aftertaste"):
        fit(FILES, model_folder, max_tokens=16)
    assert any(message.startswith("The part probes adds") for message in caplog.messages)
    assert capsys.readouterr().out == ""
