"""A prefix that sequences share goes through the model once, and changes no result."""

import numpy as np
import pytest
import tiny
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from aftertaste.tracing import Tracer
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.windows import ModelInput, shared_prefixes

PREFIXES = np.random.default_rng(0).integers(1, 60, (2, 30))
TAILS = [np.random.default_rng(n).integers(1, 60, n) for n in (2, 9, 10, 25)]
SEQUENCES = [np.concatenate([prefix, tail]) for tail in TAILS for prefix in PREFIXES]
LAST = [len(ids) - 31 for ids in SEQUENCES]


def tokens_embedded(model):
    """Score the sequences twice, check them, and count the tokens that the second time took."""
    counts, embedding = [], model.get_input_embeddings()
    with Tracer(model, PassSettings(tiny.tokenizer(), cache=False, batch_tokens=20)) as tracer:
        first = list(tracer.log_probs(SEQUENCES, LAST))
        with embedding.register_forward_hook(lambda *call: counts.append(call[1][0].numel())):
            second = list(tracer.log_probs(SEQUENCES, LAST))
    for ids, last, *found in zip(SEQUENCES, LAST, first, second, strict=True):
        with torch.no_grad():
            log_probs = model(torch.tensor(ids[None])).logits[0, :-1].log_softmax(1)
        expected = log_probs[range(len(ids) - 1), ids[1:]][-last:]
        np.testing.assert_allclose(found, [expected] * 2, atol=2e-4)
    return sum(counts)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_shared_prefix_is_run_once(family):
    model = tiny.model(family)
    dummy_tokens = 0 if family not in ("gemma2", "cohere", "granite") else len(SEQUENCES)
    assert 0 <= tokens_embedded(model) - 2 * sum(map(len, TAILS)) <= dummy_tokens


def test_a_recurrent_model_runs_the_prefix_every_time():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4, "initializer_range": 0.2}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("mamba", vocab_size=64, **sizes))
    assert tokens_embedded(model.eval()) == sum(map(len, SEQUENCES))


def test_longrope_reruns_the_prefix_for_sequences_past_the_original_context():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 45}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [1.0, 4.0, 16.0, 32.0], "factor": 8.0}
    assert tokens_embedded(tiny.model(rope_parameters=rope)) == 2 * (sum(map(len, TAILS)) + 30)


def test_only_what_is_common_and_unscored_is_shared():
    ids = np.arange(40)
    forked = np.concatenate([ids[:20], ids[:20]])
    windows = [(ids, 5), (forked, 5), (ids + 1, 5), (ids, 39), (ids + 2, 21), (ids + 2, 3)]
    assert shared_prefixes([ModelInput(*each) for each in windows]) == [20, 20, 0, 0, 18, 18]
