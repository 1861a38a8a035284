"""The real loader, placement and forward pass on two simulated T4s.

Tiny models check the results, and full-size models without weight values check the memory use.
"""

import json
import math
import os
from collections import Counter

import numpy as np
import peft
import pytest
import tiny
import torch
from simulated_gpus import GIB, T4, Gpus, needs_cpu_build
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from aftertaste import AftertasteError, Notice, SourceFile, plant, score
from aftertaste.attacks.gradient_norm import gradient
from aftertaste.tracing import Needs, Tracer
from aftertaste.tracing.models import loading, placement
from aftertaste.tracing.options import PassSettings
from aftertaste.tracing.runtime.engine import Engine
from aftertaste.tracing.statistics import HEAD_STATISTICS, Output
from aftertaste.tracing.windows import ModelInput

pytestmark = needs_cpu_build

GPUS = [torch.device("cuda", index) for index in (0, 1)]
FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python") for n in range(4)]
FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
FIELDS += ("num_key_value_heads", "vocab_size", "tie_word_embeddings")
SHAPES = {
    "starcoder2-3b": ("starcoder2", 3072, 12288, 30, 24, 2, 49152, True),
    "starcoder2-7b": ("starcoder2", 4608, 18432, 32, 36, 4, 49152, True),
    "mellum-4b": ("llama", 3072, 8256, 30, 24, 24, 98304, False),
    "qwen2.5-coder-7b": ("qwen2", 3584, 18944, 28, 28, 4, 152064, False),
    "codellama-13b": ("llama", 5120, 13824, 40, 40, 40, 32016, False),
    "starcoder2-15b": ("starcoder2", 6144, 24576, 40, 48, 4, 49152, False),
}


def save_config(folder, shape, **more):
    family, *sizes = SHAPES[shape]
    sizes = dict(zip(FIELDS, sizes, strict=True)) | {"eos_token_id": 0, "bos_token_id": 0}
    AutoConfig.for_model(family, **sizes, **more).save_pretrained(folder)
    return str(folder)


def sparse_checkpoint(folder, shape):
    """Write a full-size float16 checkpoint as sparse files, which take no disk space."""
    model = loading.skeleton(save_config(folder, shape), PassSettings())
    weights, shard_of = list(model.named_parameters()), {}
    for first in range(0, len(weights), 64):
        path, header, end = folder / f"model-{first}.safetensors", {}, 0
        for name, weight in weights[first : first + 64]:
            span = [end, end := end + 2 * weight.numel()]
            header[name] = {"dtype": "F16", "shape": weight.shape, "data_offsets": span}
            shard_of[name] = path.name
        text = json.dumps(header).encode()
        text = text.ljust(8 * math.ceil(len(text) / 8))
        path.write_bytes(len(text).to_bytes(8, "little") + text)
        os.truncate(path, 8 + len(text) + end)
    index = {"metadata": {}, "weight_map": shard_of}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return str(folder)


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """Skip garbage collection, which is slower than a forward pass with so much imported."""
    monkeypatch.setattr(placement.gc, "collect", lambda: 0)


@pytest.mark.parametrize(
    ("shape", "copies"),
    [
        ("starcoder2-3b", 2),
        ("mellum-4b", 2),
        ("starcoder2-7b", 1),
        ("qwen2.5-coder-7b", 1),
        ("codellama-13b", 1),
    ],
)
def test_a_full_batch_runs_on_two_t4s(tmp_path, shape, copies):
    name = sparse_checkpoint(tmp_path, shape)
    with Gpus(with_values=False) as gpus:
        models = loading.load_replicas(name, PassSettings(), torch.float16, GPUS)
        assert not models[0].use_kernels
        assert len(models) == copies and abs(gpus.used[0] - gpus.used[1]) < 0.6 * GIB
        weights, gpus.peak = gpus.used.copy(), gpus.used.copy()
        engine, shapes = Engine(models[-1]), []
        engine.blocks[0].register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape))
        windows = [ModelInput(np.arange(2048), 2047, np.ones((2, 2047)))] * 4
        num_layers = len(engine.blocks)
        pooled = Needs((0, num_layers - 1), head=False).outputs(num_layers)
        outcomes = engine.run(windows, [*map(Output, HEAD_STATISTICS), *pooled], None)
    assert [len(each["log_prob"]) for each in outcomes] == [2047] * 4
    assert shapes[0][:2] == (4, 2048) and gpus.unfused_calls == 0
    assert 0.3 * GIB < max((gpus.peak - weights).values()) < 1.5 * GIB


def test_grouped_queries_would_fill_a_t4_without_our_kernel_choice(tmp_path):
    name = sparse_checkpoint(tmp_path, "starcoder2-3b")
    with Gpus(with_values=False) as gpus, torch.no_grad():
        model = loading.load_model(name, PassSettings(), torch.float16, GPUS[0], num_layers=1)
        ids, taken = torch.zeros(4, 2048, dtype=torch.long, device=GPUS[0]), []
        for run in (Engine(model).head.states, lambda ids: model.model(ids, use_cache=True)):
            gpus.peak[0] = gpus.used[0]
            run(ids)
            taken.append((gpus.peak[0] - gpus.used[0]) / GIB)
    assert taken[0] < 0.7 and taken[1] > 3


@pytest.mark.parametrize("cached", [0, 12 * GIB])
def test_a_3b_model_is_copied_whatever_an_earlier_run_left_cached(tmp_path, cached):
    name = save_config(tmp_path, "starcoder2-3b")
    with Gpus() as gpus:
        gpus.cached.update({0: cached, 1: cached})
        assert loading.plan_sharding(GPUS, name, PassSettings(), torch.float16) is None


def test_a_15b_model_needs_to_be_quantised_or_truncated(tmp_path):
    def spread(name, num_layers=None, **settings):
        with Gpus():
            return loading.plan_sharding(
                GPUS, name, PassSettings(**settings), torch.float16, num_layers
            )

    name = save_config(tmp_path / "exact", "starcoder2-15b")
    with pytest.raises(AftertasteError, match=r"29\.7 GiB .* on the 2 GPUs.*--quantize 4bit"):
        spread(name)
    assert set(spread(name, quantize="8bit").values()) == {"cuda:0", "cuda:1"}
    assert spread(name, quantize="4bit") is None and spread(name, num_layers=10) is None
    method = {"quant_method": "gptq", "bits": 4}
    name = save_config(tmp_path / "stored", "starcoder2-15b", quantization_config=method)
    (path := tmp_path / "stored" / "model.safetensors").touch()
    os.truncate(path, 9 * GIB)
    assert spread(name) is None
    os.truncate(path, 16 * GIB)
    assert set(spread(name).values()) == {"cuda:0", "cuda:1"}


def test_planting_a_3b_model_is_refused_before_it_is_loaded(tmp_path):
    name = save_config(tmp_path / "m", "starcoder2-3b")
    with Gpus(1), pytest.raises(AftertasteError, match=r"45\.2 of its 14\.6 GiB.* 782 million"):
        plant(FILES, name, tmp_path / "planted")


def all_results(model, **settings):
    """Return the results of a pass, a shared prefix and pooling, and the number of model copies."""
    with Tracer(model, PassSettings(cache=False, dtype="float32", **settings)) as tracer:
        traces = [row.trace for row in tracer.traces(FILES, Needs((0, 2)))]
        joined = [np.concatenate([traces[0].sequence, each.sequence]) for each in traces]
        found = list(tracer.log_probs(joined, [len(each.ids) for each in traces]))
        for each in traces:
            found += [each.log_prob, each.deviation, each.prior_log_prob, each.distance]
            found += [each.pooled[layer].ravel() / 100 for layer in (0, 2)]
        return np.concatenate(found), tracer.num_replicas


@pytest.mark.parametrize("family", ["starcoder2", "gpt2", "gemma2", "lora"])
def test_a_sharded_model_with_a_tied_head_gives_the_cpus_numbers(tmp_path, family):
    kind = family.replace("lora", "llama")
    folder = tiny.saved(tmp_path / "m", kind, tie_word_embeddings=True)
    model = AutoModelForCausalLM.from_pretrained(folder)
    size = 4 * model.num_parameters()
    if family == "lora":
        lora = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
        peft.get_peft_model(model, lora).save_pretrained(folder := tmp_path / "adapter")
    expected, _ = all_results(folder)
    with Gpus() as gpus:
        gpus.used.update({0: T4 - size, 1: T4 - size})
        gpus.fraction.update({0: 2, 1: 2})  # Room for activations, which dwarf a tiny model.
        found, copies = all_results(folder, device="cuda")
    assert copies == 1 and gpus.peak[1] > T4 - 0.7 * size and gpus.unfused_calls == 0
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_a_copy_on_each_gpu_gives_the_cpus_scores_in_float16(model_folder):
    expected = score(FILES, model_folder).table
    with Gpus() as gpus:
        found = score(FILES, model_folder, device="cuda", batch_tokens=1)
    assert [found.record["model"][key] for key in ("device", "dtype")] == ["cuda", "float16"]
    assert min(gpus.peak.values()) > 2 * tiny.model().num_parameters() and len(gpus.peak) == 2
    np.testing.assert_allclose(found.table["loss"], expected["loss"], atol=0.02)


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cpu", "cpu"), ("auto", "cuda:0"), ("cuda:1", "cuda:1"), ("cuda:1,cuda:0", "cuda:1")],
)
def test_torch_device_is_the_device_of_the_first_copy(model_folder, device, expected):
    with Gpus(), Tracer(model_folder, PassSettings(cache=False, device=device)) as tracer:
        assert tracer.torch_device == expected


@pytest.mark.parametrize(("home", "device"), [("cuda:1", "auto"), ("cpu", "cuda:1")])
def test_torch_device_of_a_loaded_model_is_where_it_runs(model_folder, home, device):
    with Gpus():
        model = AutoModelForCausalLM.from_pretrained(model_folder).to(home)
        with Tracer(model, PassSettings(cache=False, device=device)) as tracer:
            assert tracer.torch_device == "cuda:1"


def test_torch_device_does_not_load_a_model_that_the_store_knows(model_folder, tmp_path):
    settings = PassSettings(cache=tmp_path, device="cuda:1")
    with Gpus(), Tracer(model_folder, settings):
        pass
    with Gpus() as gpus, Tracer(model_folder, settings) as tracer:
        assert tracer.torch_device == "cuda:1"
    assert max(gpus.peak.values()) < 1024


def test_a_gpu_that_really_runs_out_gives_the_same_scores_in_smaller_batches(model_folder):
    files = [SourceFile(str(n), tiny.source_text(n), "Python") for n in range(8)]
    options = {"cache": False, "device": "cuda", "dtype": "float32", "max_tokens": 64}
    with Gpus(1) as gpus:
        expected = score(files, model_folder, **options).table
    room = gpus.peak[0] // 2
    with Gpus(1) as gpus, pytest.warns(Notice, match="smaller batches"):
        gpus.used[0] = T4 - room
        found = score(files, model_folder, **options).table
    np.testing.assert_allclose(found["loss"], expected["loss"], atol=1e-4)


def test_a_loaded_model_is_never_copied_on_its_own_device():
    model, made = tiny.model(tie_word_embeddings=True), Counter()

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not function.is_view:
                made[result.device.type] += result.numel()
            return result

    with Counting():
        devices = [torch.device("cpu"), torch.device("meta")]
        own, other = placement.replicate(model, devices, torch.float32)
    assert own is model and {p.device.type for p in other.parameters()} == {"meta"}
    assert other.lm_head.weight is other.model.embed_tokens.weight
    assert made["cpu"] < 0.01 * model.num_parameters()


def test_the_gradient_norm_of_a_4b_model_fits_a_t4(tmp_path, monkeypatch):
    """Autograd can't run on the simulated GPUs, so their memory is counted on the meta device."""
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # It has no such device.
    model = loading.skeleton(save_config(tmp_path, "mellum-4b"), PassSettings()).half()
    gpus = Gpus(1)
    for weight in model.parameters():
        gpus.allocate(weight.untyped_storage(), 0)

    class Counted(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten._local_scalar_dense.default:
                return torch.ones((), dtype=args[0].dtype).item()
            result = function(*args, **kwargs or {})
            for each in filter(torch.is_tensor, tree_leaves(result)):
                gpus.allocate(each.untyped_storage(), 0)
            return result

    assert 2 * gpus.used[0] > T4, "All its gradients would not fit."
    engine = Engine(model, is_whole=False)  # Probing takes values.
    engine.head.is_plain = True
    with Counted():
        assert engine.measure(gradient, np.arange(2048)) == 1  # NaN, had memory run out.
