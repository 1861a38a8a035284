"""`check-gpu` on simulated GPUs with a tiny model. Each check is also made to fail."""

import json
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from simulated_gpus import GIB, Gpus, needs_cpu_build

from aftertaste import AftertasteError
from aftertaste.commands import check_gpu as gpu_check
from aftertaste.commands.check_gpu import checks, measuring, random_model, run
from aftertaste.tracing.models import placement
from aftertaste.tracing.runtime import engine, forward, head, prefixes

pytestmark = [needs_cpu_build, pytest.mark.filterwarnings("ignore::aftertaste.Notice")]

TINY = random_model.Sizes(
    width=16,
    depth=3,
    heads=4,
    key_heads=2,
    vocabulary=300,
    tokens=40,
    most_files=16,
    entry_files=60,
)
GPUS = [torch.device("cuda", index) for index in (0, 1)]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Full collections, and training a tokenizer on all our source, take longer than the passes."""
    collect, source = measuring.gc.collect, random_model._own_source()
    monkeypatch.setattr(measuring.gc, "collect", lambda: collect(1))
    monkeypatch.setattr(random_model, "_own_source", lambda: source[:30_000])


@pytest.fixture
def tiny_checks(tmp_path):
    random_model.write_model(tmp_path, TINY)
    with Gpus():
        yield checks.Checks(tmp_path, TINY, GPUS)


def test_every_check_passes_within_a_t4s_limits(command, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "check_gpu", partial(run.check_gpu, sizes=TINY))
    limits, entry = [], checks.Checks.entry

    def watched(self):
        limits.extend([torch.backends.cuda.flash_sdp_enabled(), gpus.fraction[1] * 80])
        return entry(self)

    monkeypatch.setattr(checks.Checks, "entry", watched)
    with Gpus(capacity=80 * GIB, capability=(8, 0)) as gpus:
        code, printed = command("check-gpu", "--t4", "-o", tmp_path / "report.json")
    assert not code and printed.count("\n  ok ") == 8, printed
    assert "times the starter's" in printed and "bfloat16" not in printed
    assert limits == [False, pytest.approx(14.56)]
    assert torch.backends.cuda.flash_sdp_enabled() and set(gpus.fraction.values()) == {1}
    record = json.loads((tmp_path / "report.json").read_text())
    assert (
        record["passed"] and record["speed"]["files"] == 16 and record["speed"]["working_gib"] > 0
    )


def test_a_failure_leaves_the_other_checks_to_run(command, monkeypatch):
    monkeypatch.setattr(gpu_check, "check_gpu", partial(run.check_gpu, sizes=TINY))
    for name in ("shared_prefix", "attention", "overflow", "out_of_memory", "speed", "entry"):
        monkeypatch.setattr(checks.Checks, name, lambda _: 1 / 0)
    with Gpus(1, capability=(8, 0)):
        code, printed = command("check-gpu")
    assert "checks failed: shared prefix, fused attention," in code
    assert "ok     bfloat16" in printed and printed.count("ZeroDivisionError") == 6


def shift_targets(patch):
    right = head.head_statistics
    patch.setattr(forward, "head_statistics", lambda logits, ids: right(logits, ids.roll(1)))


def forget_the_prefix(patch):
    patch.setattr(prefixes.Prefixes, "can_be_shared", True)
    right = prefixes.Prefixes.cache_of
    patch.setattr(prefixes.Prefixes, "cache_of", lambda self, ids: right(self, ids * 0))


def swap(owner, name, value):
    return lambda patch: patch.setattr(owner, name, value)


def break_the_model(patch):
    patch.setattr(engine.Engine, "run", lambda _, inputs, *__: ["failed: broken"] * len(inputs))


@torch.no_grad()
def never_halved(self, inputs, outputs, snippets):
    return self._without_overflow(inputs, outputs, self._baseline(snippets))


def idle(*_):
    return nullcontext()


@pytest.mark.parametrize(
    ("check", "fault", "complaint"),
    [
        (lambda c: c.parity(torch.float16), shift_targets, "differ by"),
        (checks.Checks.spread, swap(placement, "_SHARE_FOR_A_COPY", 2), "not on two GPUs"),
        (checks.Checks.shared_prefix, forget_the_prefix, "differ by"),
        (checks.Checks.attention, swap(head, "fast_products", idle), "matrices alone"),
        (checks.Checks.overflow, swap(engine, "in_float32", idle), "not finite"),
        (checks.Checks.out_of_memory, swap(checks, "memory_capped", idle), "never ran out"),
        (
            checks.Checks.out_of_memory,
            swap(engine.Engine, "_in_parts", never_halved),
            "CUDA out of memory",
        ),
        (checks.Checks.speed, shift_targets, "differ by"),
        (checks.Checks.entry, break_the_model, "scored 0 of 15"),
    ],
)
def test_each_check_can_fail(tiny_checks, monkeypatch, check, fault, complaint):
    fault(monkeypatch)
    verdict = run._attempt("", partial(check, tiny_checks))
    assert not verdict.passed and complaint in verdict.found


def test_no_gpu_or_no_room_is_said_at_once(tmp_path, monkeypatch):
    with pytest.raises(AftertasteError, match="finds no CUDA GPU"):
        gpu_check.check_gpu()
    monkeypatch.setattr(random_model.shutil, "disk_usage", lambda _: SimpleNamespace(free=GIB))
    with Gpus(), pytest.raises(AftertasteError, match=r"takes 6\.1 GB.*TMPDIR"):
        gpu_check.check_gpu()
