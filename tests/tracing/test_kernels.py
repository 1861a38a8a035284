import pytest
import tiny
import torch

from aftertaste.tracing.runtime import kernels

pytestmark = pytest.mark.skipif(not kernels.has_onednn(), reason="needs an x86 build of PyTorch")


@pytest.fixture(autouse=True)
def with_avx512(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


def test_with_avx2_alone_no_weights_are_packed(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert not kernels.packed_weights(torch.nn.Linear(130, 170))


@pytest.mark.parametrize(("bias", "outputs"), [(True, 170), (False, 170), (False, 20_000)])
def test_onednn_matmuls_and_their_gradients_equal_pytorchs(bias, outputs, monkeypatch):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(130, outputs, bias), torch.randn(3, 7, 130, requires_grad=True)
    calls, original = [], kernels.onednn_linear
    monkeypatch.setattr(kernels, "onednn_linear", lambda *a: calls.append(1) or original(*a))

    def results():
        y = layer(x[:, 1:])
        return y, *torch.autograd.grad(y.sin().mean(2).sum() * 170, [x, *layer.parameters()])

    expected = results()
    with kernels.fast_kernels(x.device):
        found = results()
    assert len(calls) == 3
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_packed_weights_are_used_and_give_the_same_result(monkeypatch):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(130, 170), torch.randn(3, 7, 130)
    forms, original = [], kernels.onednn_linear
    monkeypatch.setattr(kernels, "onednn_linear", lambda *a: forms.append(a[1]) or original(*a))
    with torch.no_grad(), kernels.fast_kernels(x.device, kernels.packed_weights(layer)):
        found = layer(x)
    assert [form.is_mkldnn for form in forms] == [True]
    torch.testing.assert_close(found, layer(x), atol=1e-4, rtol=1e-4)


def test_the_weights_of_a_large_model_are_not_packed():
    layer = torch.nn.Linear(130, 170)
    assert kernels.packed_weights(layer)
    # This view has a little over 2 GiB of elements, and takes no memory.
    layer.weight = torch.nn.Parameter(torch.zeros(1).expand(2**15 + 1, 2**14))
    assert not kernels.packed_weights(layer)


def test_on_cuda_a_position_past_the_table_never_reaches_the_lookup():
    model, ids = tiny.model("gpt2", n_positions=40), torch.ones(1, 41, dtype=torch.long)
    with kernels.fast_kernels(torch.device("cuda")):
        assert model(ids[:, :40]).logits.isfinite().all()
        with pytest.raises(IndexError, match="for an embedding of 40 rows"):
            model(ids)
