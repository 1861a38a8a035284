"""Models of true sizes on two T4s, as skeletons on the meta device and as fake CUDA tensors."""

from collections import Counter

import accelerate
import pytest
import tiny
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig

from aftertaste import AftertasteError
from aftertaste.options import PassSettings
from aftertaste.tracing import loading, placement

GIB = 2**30
T4 = int(14.5 * GIB)
GPUS = [torch.device("cuda", index) for index in (0, 1)]
FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
FIELDS += ("num_key_value_heads", "vocab_size")
SHAPES = {
    "starcoder2-3b": ("starcoder2", 3072, 12288, 30, 24, 2, 49152),
    "starcoder2-7b": ("starcoder2", 4608, 18432, 32, 36, 4, 49152),
    "qwen2.5-7b": ("qwen2", 3584, 18944, 28, 28, 4, 152064),
    "llama-13b": ("llama", 5120, 13824, 40, 40, 40, 32016),
    "starcoder2-15b": ("starcoder2", 6144, 24576, 40, 48, 4, 49152),
}


@pytest.fixture
def placed(tmp_path, monkeypatch):
    """What `from_pretrained` would be given as the device map of each copy."""

    def place(shape, cached=0):
        family, *sizes = SHAPES[shape]
        sizes = dict(zip(FIELDS, sizes, strict=True))
        AutoConfig.for_model(family, eos_token_id=0, bos_token_id=0, **sizes).save_pretrained(
            tmp_path
        )
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (T4 - cached, T4))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: cached)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
        monkeypatch.setattr(placement.gc, "collect", lambda: 0)
        monkeypatch.setattr(loading, "load_model", lambda *arguments: arguments[-1])
        return loading.load_replicas(str(tmp_path), PassSettings(), torch.float16, GPUS)

    return place


def gpu_of(name, places):
    (gpu,) = (gpu for part, gpu in places.items() if f"{name}.".startswith(f"{part}."))
    return gpu


@pytest.mark.parametrize("cached", [0, 12 * GIB])
def test_a_3b_model_gets_a_copy_on_each_gpu_whatever_an_earlier_run_left_cached(placed, cached):
    assert placed("starcoder2-3b", cached) == GPUS


@pytest.mark.parametrize("shape", ["starcoder2-7b", "qwen2.5-7b", "llama-13b"])
def test_a_larger_model_is_spread_evenly(placed, tmp_path, shape):
    (places,), held = placed(shape), Counter()
    skeleton = loading._skeleton(str(tmp_path), PassSettings())
    skeleton.tie_weights()
    for name, weight in skeleton.named_parameters():
        held[gpu_of(name, places)] += 2 * weight.numel()
    assert abs(held[0] - held[1]) < 0.6 * GIB and max(held.values()) < T4 - 2 * GIB
    assert places["lm_head"] == places["model.embed_tokens"]


def test_a_model_that_is_too_large_is_refused_with_its_size(placed):
    with pytest.raises(AftertasteError, match=r"29\.2 GiB of weights don't fit on the 2 GPUs"):
        placed("starcoder2-15b")


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("family", ["starcoder2", "gpt2"])
def test_a_spread_models_embedding_and_tied_head_get_their_input_where_they_are(
    tmp_path, monkeypatch, family
):
    tiny.saved(tmp_path, family, tie_word_embeddings=True)
    model = loading._skeleton(str(tmp_path), PassSettings()).eval()
    size = 4 * tiny.model(family).num_parameters()
    places = placement.device_map(model, torch.float32, {0: size, 1: size})
    assert set(places.values()) == {0, 1}
    loading.load_model(str(tmp_path), PassSettings(), torch.float32, dict.fromkeys(places, "cpu"))
    monkeypatch.setattr(accelerate.big_modeling, "check_cuda_p2p_ib_support", lambda: True)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for prefix, module in model.named_modules():
            own = [*module.named_parameters(prefix, False), *module.named_buffers(prefix, False)]
            for name, meta in own:
                fake = torch.empty(meta.shape, device=f"cuda:{gpu_of(name, places)}")
                if isinstance(meta, torch.nn.Parameter):
                    fake = torch.nn.Parameter(fake)
                setattr(module, name.rpartition(".")[2], fake)
        model.lm_head.weight = model.get_input_embeddings().weight
        accelerate.dispatch_model(model, {name: f"cuda:{gpu}" for name, gpu in places.items()})
        ids = torch.zeros(2, 3, dtype=torch.long, device="cuda:0")
        assert model.get_input_embeddings()(ids).device == GPUS[0]
        assert model.lm_head(torch.zeros(2, 32, device="cuda:1")).device == GPUS[0]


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
        own, other = placement.replicas_of(model, devices, torch.float32)
    assert own is model and {p.device.type for p in other.parameters()} == {"meta"}
    assert other.lm_head.weight is other.model.embed_tokens.weight
    assert made["cpu"] < 0.01 * model.num_parameters()
