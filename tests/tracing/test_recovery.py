"""Running out of memory, an overflow or a neighbour in the batch doesn't affect other files."""

from contextlib import nullcontext

import numpy as np
import pytest
import tiny
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from transformers import AutoConfig, AutoModelForCausalLM

from aftertaste import Notice
from aftertaste.attacks.gradient_norm import gradient
from aftertaste.tracing.runtime.engine import Engine
from aftertaste.tracing.statistics import Output, measurement
from aftertaste.tracing.windows import ModelInput

pytestmark = pytest.mark.filterwarnings("ignore::aftertaste.Notice")


def run(engine, *lengths):
    inputs = [ModelInput(np.arange(row, row + n) + 5, n - 1) for row, n in enumerate(lengths)]
    outcomes = engine.run(inputs, [Output("log_prob")], None)
    return [each if isinstance(each, str) else each["log_prob"] for each in outcomes]


def record_shapes(module, too_much=lambda _: False):
    """Record the input shapes of `module`, and run out of memory on inputs that are `too_much`."""
    shapes = []

    def watch(_, arguments):
        shapes.append(tuple(arguments[0].shape))
        if too_much(arguments[0]):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    module.register_forward_pre_hook(watch)
    return shapes


@pytest.mark.parametrize("fits", [False, True])
def test_one_window_out_of_memory_does_not_shrink_later_batches_or_slices(fits):
    engine = Engine(model := tiny.model())
    batches = record_shapes(model.model.embed_tokens, lambda ids: ids.shape[1] > 90 and not fits)
    slices = record_shapes(model.lm_head, lambda _: batches[-1][1] > 90 and len(_) > 30)
    long, short = run(engine, 100, 10)
    assert isinstance(long, str) != fits and len(short) == 9
    batches.clear(), slices.clear()
    run(engine, *[40] * 8)
    assert batches == [(8, 40)] and slices == [(8 * 39, 32)]


def test_the_batch_size_backs_off_while_memory_is_short_and_then_recovers():
    engine, room = Engine(model := tiny.model(num_hidden_layers=1)), [10]
    batches = record_shapes(model.model.embed_tokens, lambda ids: ids.numel() > room[0])
    for _ in range(31):
        run(engine, 10, 10)
    assert batches.count((2, 10)) == 5
    room[0] = 20
    batches.clear()
    run(engine, 10, 10), run(engine, 10, 10)
    assert batches == [(2, 10)] * 2


def test_a_model_that_always_overflows_switches_to_float32_and_stays_batched():
    model = tiny.model()
    for layer in (model.model.layers[0].mlp.up_proj, model.model.layers[0].mlp.down_proj):
        layer.weight.data *= 2000
    expected = run(Engine(model), *[20] * 4)
    engine, batches = Engine(model.half()), record_shapes(model.model.embed_tokens)
    for _ in range(3):
        np.testing.assert_allclose(run(engine, *[20] * 4), expected, atol=0.05)
    assert batches == [(4, 20)] * 4
    assert {p.dtype for p in model.parameters()} == {torch.float16}


def test_float32_reaches_a_model_that_reads_its_layers_weights_directly():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4, "initializer_range": 0.2}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("mamba", vocab_size=64, **sizes))
    mixer = model.backbone.layers[0].mixer
    mixer.in_proj.weight.data *= 100
    mixer.out_proj.weight.data *= 2000
    expected = run(Engine(model.half().float()), 12, 12)
    with pytest.warns(Notice, match="run again in float32"):
        np.testing.assert_allclose(run(Engine(model.half()), 12, 12), expected, atol=0.02)


def test_longrope_gives_a_short_window_the_same_beside_a_long_one():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 16}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [1.0, 4.0, 16.0, 32.0], "factor": 8.0}
    engine = Engine(tiny.model(rope_parameters=rope))
    np.testing.assert_allclose(run(engine, 16, 17)[0], run(engine, 16)[0], atol=1e-5)


def test_reduced_gradients_never_exist_together():
    seen, alive = [], []

    def reduce(each):
        seen.append(StorageWeakRef(each.untyped_storage()))
        alive.append(sum(not storage.expired() for storage in seen))
        return each.norm()

    model = tiny.model(tie_word_embeddings=True)
    engine, ids = Engine(model), np.arange(10, 40)
    norms = engine.measure(measurement(lambda e, i: list(e.gradients(i, reduce).values())), ids)
    assert len(seen) == len(list(model.parameters())) and max(alive) == 1
    batch = torch.tensor(ids[None])
    model(batch, labels=batch).loss.backward()
    assert norms == pytest.approx([p.grad.norm().item() for p in model.parameters()], rel=1e-3)


def test_gradients_that_do_not_fit_use_activation_checkpointing():
    engine, ids = Engine(tiny.model(hidden_size=128)), np.arange(10, 40)
    expected, kept, room = engine.measure(gradient, ids), [], [float("inf")]

    def keep(tensor):
        kept.append(tensor.numel())
        if sum(kept) > room[0]:
            kept.clear()
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        engine.measure(gradient, ids)
        room[0] = sum(kept) // 3
        kept.clear()
        assert engine.measure(gradient, ids) == pytest.approx(expected, rel=1e-4)
    assert not any("forward" in vars(module) for module in engine.model.modules())


def test_a_weight_whose_hook_is_lost_still_counts(monkeypatch):
    engine, ids = Engine(tiny.model()), np.arange(10, 40)
    expected = engine.measure(gradient, ids)
    monkeypatch.setattr(engine.model.lm_head.weight, "register_hook", lambda _: nullcontext())
    assert engine.measure(gradient, ids) == pytest.approx(expected)


def test_gradients_say_that_they_leave_quantised_weights_out():
    model = tiny.model()
    model.model.norm.codes = torch.nn.Parameter(torch.zeros(4, dtype=torch.uint8), False)
    with pytest.warns(Notice, match="Quantised weights have no gradients, so 1 "):
        assert Engine(model).measure(gradient, np.arange(10, 20)) > 0
