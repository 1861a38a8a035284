"""Compare our forward pass with a plain one, for many model families."""

import numpy as np
import pytest
import tiny
import torch

from aftertaste import SourceFile
from aftertaste.attacks.gradient_norm import gradient
from aftertaste.tracing import Needs, Tracer
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime import engine
from aftertaste.tracing.runtime.baseline import SNIPPET_TOKENS, SNIPPETS

FILES = [SourceFile(str(n), tiny.source_text(n, lines=n), "Python") for n in (1, 2, 5)]


def traces(model, files=FILES, needs=Needs(), bos=False, **settings):  # noqa: B008
    settings = PassSettings(**{"tokenizer": tiny.tokenizer(bos), "cache": False} | settings)
    with Tracer(model, settings) as tracer:
        return list(tracer.traces(files, needs))


def plain_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor(np.array([ids]), dtype=torch.long)).logits[0, :-1].double()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_statistics_equal_a_plain_forward_pass(family, monkeypatch):
    monkeypatch.setattr(engine, "LOGITS_PER_SLICE", 7 * tiny.VOCABULARY)
    model = tiny.model(family)
    for result in traces(model):
        trace, ids = result.trace, tiny.tokenizer()(result.file.content).input_ids
        logits = plain_logits(model, ids)
        log_p, at = logits.log_softmax(1), (torch.arange(len(ids) - 1), torch.tensor(ids[1:]))
        mean = (log_p.exp() * log_p).sum(1)
        expected = {
            "log_prob": log_p[at],
            "mean": mean,
            "deviation": (log_p.exp() * (log_p - mean[:, None]) ** 2).sum(1).sqrt(),
            "top_log_prob": log_p.amax(1),
            "top_ids": log_p.argmax(1),
            "logit_z": (logits[at] - logits.mean(1)) / logits.std(1, correction=0),
        }
        assert trace.sequence.tolist() == ids
        for name, values in expected.items():
            np.testing.assert_allclose(getattr(trace, name), values, atol=2e-4, err_msg=name)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_the_baseline_is_the_mean_state_over_ordinary_code(family):
    model = tiny.model(family)

    def states(ids):
        with torch.no_grad():
            return model.base_model(torch.tensor([ids])).last_hidden_state[0]

    pieces = tiny.tokenizer()(list(SNIPPETS)).input_ids
    ordinary = torch.cat([states(ids[:SNIPPET_TOKENS])[1:] for ids in pieces])
    mean_state = ordinary.mean(0)
    logits = model.lm_head(mean_state).detach()
    if cap := getattr(model.config, "final_logit_softcapping", None):
        logits = cap * (logits / cap).tanh()
    for trace in (result.trace for result in traces(model)):
        distances = (states(trace.sequence.tolist())[:-1] - mean_state).norm(dim=1)
        mean_distance = (ordinary - mean_state).norm(dim=1).mean()
        np.testing.assert_allclose(trace.distance, distances / mean_distance, atol=2e-4)
        np.testing.assert_allclose(
            trace.prior_log_prob, logits.log_softmax(0)[trace.ids], atol=2e-4
        )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_pooled_states_equal_the_models_own_with_or_without_the_head(family):
    model = tiny.model(family)
    for head in (True, False):
        for result in traces(model, needs=Needs((0, 1), head)):
            trace = result.trace
            with torch.no_grad():
                ids = torch.tensor(trace.sequence[None], dtype=torch.long)
                states = model(ids, output_hidden_states=True).hidden_states
            assert (len(trace.log_prob) > 0) == head
            for layer in (0, 1):
                own = states[layer + 1][0, 1:].numpy()
                means = own.mean(0), np.average(own, 0, trace.weights)
                np.testing.assert_allclose(trace.pooled[layer], means, rtol=2e-3, atol=1e-4)


def test_a_pass_without_the_head_stops_after_its_last_layer():
    model, ran = tiny.model(), []
    with Tracer(model, PassSettings(tiny.tokenizer(), cache=False)) as tracer:
        for name, module in [*enumerate(model.model.layers), ("head", model.lm_head)]:
            module.register_forward_hook(lambda *_, name=name: ran.append(name))
        list(tracer.traces(FILES[:1], Needs((1,), head=False)))
    assert ran == [0, 1]


@pytest.mark.parametrize("family", ["gemma2", "cohere", "granite"])
def test_these_families_do_change_their_logits_after_the_head(family):
    assert not engine.Engine(tiny.model(family)).head.is_plain
    assert engine.Engine(tiny.model("llama")).head.is_plain


def test_a_sliding_window_equals_eager_attention():
    eager, unlimited = tiny.model("starcoder2"), tiny.model("starcoder2", sliding_window=None)
    eager.set_attn_implementation("eager")
    trace = traces(tiny.model("starcoder2"), max_tokens=12)[2].trace
    at = torch.arange(11), torch.tensor(trace.ids).long()
    expected, other = (
        plain_logits(m, trace.sequence).log_softmax(1)[at] for m in (eager, unlimited)
    )
    np.testing.assert_allclose(trace.log_prob, expected, atol=1e-4)
    assert not np.allclose(trace.log_prob, other, atol=1e-2)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mixtral"])
def test_scores_do_not_depend_on_the_batch(family):
    model = tiny.model(family)
    alone = traces(model, FILES[:1])[0].trace
    beside = traces(model, FILES, batch_tokens=100_000)[0].trace
    np.testing.assert_allclose(alone.log_prob, beside.log_prob, atol=1e-4)


@pytest.mark.parametrize("bos", [False, True])
@pytest.mark.parametrize("length", [7, 8, 9, 10, 20])
def test_windows_score_each_token_once_and_hold_one_bos(length, bos):
    model, seen = tiny.model(), []
    settings = PassSettings(tiny.tokenizer(bos), length, 8, cache=False, batch_tokens=1)
    with Tracer(model, settings) as tracer:
        list(tracer.traces(FILES[:1]))  # The first run also computes the baseline.
        hook = model.model.embed_tokens.register_forward_pre_hook(
            lambda _, arguments: seen.append(arguments[0][0].tolist())
        )
        with hook:
            (result,) = tracer.traces(FILES[2:])
    assert result.status == "truncated"
    assert all(len(ids) <= 8 and ids.count(0) == bos and (ids[0] == 0) == bos for ids in seen)
    expected = []
    for number, ids in enumerate(seen):
        log_p = plain_logits(model, ids).log_softmax(1)[range(len(ids) - 1), ids[1:]]
        expected += log_p.tolist()[bos if number else 0 :]
    assert len(expected) == length - 1
    np.testing.assert_allclose(result.trace.log_prob, expected, atol=1e-4)


def test_pooling_weighs_windows_by_their_tokens():
    model = tiny.model()
    for layer in model.model.layers:  # Now a state depends on its token alone.
        layer.self_attn.o_proj.weight.data.zero_()
    whole, windowed = (traces(model, needs=Needs((2,)), window=w)[2].trace for w in (128, 9))
    np.testing.assert_allclose(whole.pooled[2], windowed.pooled[2], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_logits_are_computed_only_in_slices(family, monkeypatch):
    monkeypatch.setattr(engine, "LOGITS_PER_SLICE", 10 * tiny.VOCABULARY)
    model, sizes = tiny.model(family), []
    model.lm_head.register_forward_hook(lambda *call: sizes.append(call[2].numel()))
    assert len(traces(model)[2].trace.ids) > 40
    assert max(sizes) <= 10 * tiny.VOCABULARY


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("rows", [5, 1000])
def test_gradient_norm_equals_plain_backpropagation(family, rows, monkeypatch):
    monkeypatch.setattr(engine, "LOGITS_PER_SLICE", rows * tiny.VOCABULARY)
    model = tiny.model(family, hidden_size=64).requires_grad_(False)
    ids = np.arange(10, 40)
    found = engine.Engine(model).measure(gradient, ids)
    assert all(p.grad is None and not p.requires_grad for p in model.parameters())
    batch = torch.tensor(ids[None])
    model.requires_grad_(True)(batch, labels=batch).loss.backward()
    expected = torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item()
    assert found == pytest.approx(expected, rel=1e-3)


def test_several_devices_give_the_same_as_one():
    model = tiny.model()
    files = [SourceFile(str(n), tiny.source_text(n)) for n in range(40)]
    pairs = zip(traces(model, files), traces(model, files, device="cpu,cpu"), strict=True)
    for one, two in pairs:
        assert one.file == two.file
        np.testing.assert_allclose(one.trace.log_prob, two.trace.log_prob, atol=1e-4)


def test_a_loaded_model_is_left_unchanged():
    model = tiny.model("gpt2").train()
    first, second = traces(model)[0].trace, traces(model, dtype="bfloat16")[0].trace
    np.testing.assert_allclose(first.log_prob, second.log_prob, atol=0.2)
    np.testing.assert_array_equal(first.log_prob, traces(model)[0].trace.log_prob)
    assert model.training and model.dtype == torch.float32
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
