"""Half precision, on models whose logits are as large as Pythia's."""

import copy

import numpy as np
import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode

from aftertaste import SourceFile, score
from aftertaste.tracing import Needs, Tracer
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime import engine, precision
from aftertaste.tracing.runtime.engine import Engine

FILE = SourceFile("file", tiny.source_text(0, 2), "Python")


def with_large_logits(family):
    """Add the same large number to every logit, which changes no probability."""
    model = tiny.model(family, tie_word_embeddings=False).bfloat16()
    head = model.get_output_embeddings()
    head.bias = torch.nn.Parameter(torch.full((head.out_features,), 800.0, dtype=torch.bfloat16))
    return model


def traced(model, **options):
    with Tracer(model, PassSettings(tiny.tokenizer(), **options)) as tracer:
        (row,) = tracer.traces([FILE])
        return row.trace.log_prob, tracer.info, tracer.tokens_run


@pytest.mark.parametrize("family", ["gpt_neox", "llama", "gpt2", "starcoder2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_large_logits_keep_their_log_probabilities(family, dtype, monkeypatch):
    model = with_large_logits(family).to(dtype)
    expected = traced(copy.deepcopy(model).float())[0]
    found, info, _ = traced(model)
    assert info.mixed_precision and np.abs(found - expected).mean() < 0.02
    assert {weight.dtype for weight in model.parameters()} == {dtype}

    monkeypatch.setattr(engine, "MAX_ROUNDING_ERROR", np.inf)
    assert np.abs(traced(model)[0] - expected).mean() > 0.08


def test_traces_from_plain_half_precision_are_not_reused(monkeypatch):
    model = with_large_logits("llama")
    with monkeypatch.context() as patch:
        patch.setattr(engine, "MAX_ROUNDING_ERROR", np.inf)
        plain = traced(model)[1]
    _, mixed, tokens_run = traced(model)
    assert tokens_run > 0 and mixed.fingerprint == plain.fingerprint
    assert traced(model)[2] == 0


def test_only_the_head_and_query_key_and_value_are_multiplied_in_float32():
    dtypes, head = [], Engine(with_large_logits("llama")).head

    class Watch(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.nn.functional.linear:
                dtypes.append(args[1].dtype)
            return func(*args, **kwargs or {})

    with Watch(), torch.no_grad():
        head.logits(head.states(torch.tensor([[5, 6, 7]]))[0])
    assert dtypes[:7] == [torch.float32] * 3 + [torch.bfloat16] * 4
    assert dtypes[-1] == torch.float32


def test_upcasting_a_matrix_in_slices_changes_nothing(monkeypatch):
    model = with_large_logits("gpt_neox")
    whole = traced(model, cache=False)[0]
    monkeypatch.setattr(precision, "_MAX_UPCAST_ELEMENTS", 200)
    np.testing.assert_allclose(traced(model, cache=False)[0], whole, atol=2e-3)


def test_a_model_that_is_accurate_stays_in_half_precision():
    assert not traced(tiny.model().half())[1].mixed_precision


def test_an_early_exit_pass_and_gradients_work_in_mixed_precision():
    model = with_large_logits("gpt_neox")
    with Tracer(model, PassSettings(tiny.tokenizer())) as tracer:
        (row,) = tracer.traces([FILE], Needs((0,), head=False))
    assert np.isfinite(row.trace.pooled[0]).all()
    norms = [
        score([FILE], each, attacks="gradient_norm", tokenizer=tiny.tokenizer()).table
        for each in (model, copy.deepcopy(model).float())
    ]
    half, exact = (table["gradient_norm"][0].as_py() for table in norms)
    assert half == pytest.approx(exact, rel=0.05)
