"""Users' own attacks, statistics and parts: the examples of docs/extending.md, run as written."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

from aftertaste import (
    AftertasteError,
    Notice,
    SourceFile,
    attack,
    attacks,
    fit,
    layer_statistic,
    load_detector,
    score,
    token_statistic,
    trace,
)
from aftertaste.corpus import read_scores
from aftertaste.detectors.features import FEATURE_SETS

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python") for n in range(3)]


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))
    return Path("mine.py")


def test_the_commands_of_the_page_run(mine, command, memorised, model_folder):
    names = {"data": memorised.data, "M": memorised.model, "R": model_folder}
    for line in re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        assert command(*(names.get(word, word) for word in shlex.split(line)[1:]))[0] == 0, line
    assert list(read_scores("scores.csv"))[-2:] == ["worst_tokens:count=1", "worst_tokens:count=5"]
    declared = {"worst_tokens", "backwards", "bits_saved", "margin", "settled"}
    assert declared <= set(read_scores("all.csv"))
    assert {"margin", "early_and_late"} <= load_detector("detector", attacks="mine.py").report[
        "gains"
    ].keys()


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
@pytest.mark.filterwarnings("ignore:early_and_late is a detector part")
def test_the_examples_equal_plain_pytorch(mine, family):
    model, other, tokenizer = tiny.model(family), tiny.model(seed=1), tiny.tokenizer()
    table = score(
        FILES,
        model,
        attacks="mine.py",
        tokenizer=tokenizer,
        reference_model=other,
        reference_tokenizer=tokenizer,
    ).table
    assert model.config._attn_implementation == "sdpa"
    ids = torch.tensor([tokenizer(FILES[1].content).input_ids])
    model.set_attn_implementation("eager")
    out = model(ids, labels=ids, output_hidden_states=True, output_attentions=True)
    out.loss.backward()
    log_prob = out.logits[0, :-1].log_softmax(1).gather(1, ids[0, 1:, None])[:, 0]
    best = out.logits[0, :-1].topk(2).values
    before, after = (states[0, 1:].norm(dim=1) for states in out.hidden_states[:2])
    pull = max(p.grad.abs().max() for p in model.parameters())
    expected = {
        "worst_tokens": log_prob.sort().values[:3].mean(),
        "backwards": model(ids.flip(1), labels=ids.flip(1)).loss - out.loss,
        "bits_saved": (other(ids, labels=ids).loss - out.loss) * len(log_prob),
        "margin": (best[:, 0] - best[:, 1]).mean() - (after / before).mean(),
        "settled": out.attentions[-1].amax(-1).mean() - pull,
    }
    for name, value in expected.items():
        assert table[name][1].as_py() == pytest.approx(value.item(), abs=1e-3), name


def test_a_detector_with_our_own_code_needs_it_again(mine, memorised, monkeypatch):
    given = {"attacks": "mine.py:worst_tokens:count=2,mine.py:quartiles"}
    detector = fit(memorised.data, memorised.model, "detector", parts=(), **given)
    assert detector.report["parts"] == ["worst_tokens:count=2", "quartiles"]
    assert detector.report["detector"]["auc"] > 0.9
    before = score(FILES, memorised.model, detector=detector).table["fitted"]
    monkeypatch.delitem(FEATURE_SETS, "quartiles")
    for lacking, some in (("worst_tokens", "loss"), ("quartiles", "mine.py:worst_tokens")):
        if lacking == "quartiles":
            mine.write_text((whole := mine.read_text()).split("@part(learner")[0])
        with pytest.raises(AftertasteError, match=f"uses {lacking}.*--attacks"):
            score(FILES, memorised.model, detector="detector", attacks=some)
    mine.write_text(whole)
    assert score(FILES, memorised.model, detector="detector", **given).table["fitted"] == before
    mine.write_text(whole.replace("0.25, 0.5", "0.2, 0.5"))
    with pytest.warns(Notice, match="quartiles has changed"):
        load_detector("detector", **given)


def test_a_detector_refuses_another_reference_model(memorised, model_folder, tmp_path):
    options = {"attacks": "reference", "parts": (), "reference_model": model_folder}
    fit(memorised.data, memorised.model, tmp_path / "detector", **options)

    def scored(reference):
        options = {"detector": tmp_path / "detector", "reference_model": reference}
        return score(FILES, memorised.model, **options).table["fitted"]

    assert scored(model_folder).null_count == 0
    with pytest.raises(AftertasteError, match="Add --reference-model"):
        scored(None)
    with pytest.raises(AftertasteError, match="another --reference-model"):
        scored(memorised.model)


def test_an_edited_statistic_is_never_served_its_old_values(model_folder, tmp_path):
    def run(scale, comment=""):
        (tmp_path / "own.py").write_text(
            f"from aftertaste import *\nSCALE = {scale}{comment}\n"
            "def scaled(x): return SCALE * x\n"
            "@token_statistic\ndef top(p): return scaled(p.logits.amax(1))\n"
            "@attack(needs=[top])\ndef mean_top(t): return t.statistic(top).mean()\n"
        )
        scores = score(FILES, model_folder, attacks=str(tmp_path / "own.py"))
        return scores.table["mean_top"].to_numpy(), scores.record["tokens_through_model"]

    once, commented, twice = run(1), run(1, "  # a remark\n"), run(2)
    assert commented[1] == 0 < twice[1]
    np.testing.assert_allclose(twice[0], 2 * once[0], rtol=1e-5)


@pytest.mark.parametrize("reduction", ["mean", "max", "none"])
def test_layer_statistics_join_up_across_windows(reduction):
    model = tiny.model()
    embedded = layer_statistic(reduction=reduction)(lambda states: states.before[:, :2]).at([0])
    (row,) = trace(FILES[:1], model, statistics=[embedded], tokenizer=tiny.tokenizer(), window=9)
    values = model.model.embed_tokens.weight.detach().numpy()[row.trace.ids, :2]
    expected = {"mean": values.mean(0), "max": values.max(0), "none": values}[reduction]
    np.testing.assert_allclose(row.trace.statistic(embedded, 0), expected, atol=1e-6)
    if reduction == "none":
        np.testing.assert_allclose(row.trace.first(5).statistic(embedded, 0), values[:4])
    else:
        with pytest.raises(AftertasteError, match="lacks the statistic"):
            row.trace.first(5).statistic(embedded, 0)


def test_a_sweep_costs_one_pass_and_is_recorded(model_folder):
    one = score(FILES, model_folder, attacks="loss", cache=False)
    swept = score(FILES, model_folder, attacks="gap_k:fraction=0.1,1:width=1,2,loss", cache=False)
    names = [f"gap_k:fraction={f}:width={w}" for f in (0.1, 1.0) for w in (1, 2)]
    assert swept.table.column_names[5:] == [*names, "loss"]
    assert swept.record["tokens_through_model"] == one.record["tokens_through_model"]
    details = swept.record["attack_details"][names[1]]
    assert details["parameters"] == {"fraction": 0.1, "width": 2} and details["passes"] == 1
    first = next(trace(FILES, model_folder)).trace
    assert swept.table[names[1]][0].as_py() == pytest.approx(attacks.gap_k(first, 0.1, 2), abs=1e-5)


def test_every_built_in_attack_is_exported_and_cites_its_source():
    for each in attacks.built_in().values():
        assert each.cites and each.function.__doc__
        assert getattr(attacks, each.function.__name__) is each
    assert attacks.pac.using(copies=2).cost.passes == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("min_k:k=0.1", "no parameter 'k'. It has fraction"),
        ("min_k:fraction=20", "above 0 and at most 1"),
        ("min_k:fraction=lots", "like fraction=0.2"),
        ("min_k:0.1", "Write name:parameter=value"),
        ("absent.py:f", "no file absent.py"),
        ("own.py:other", "defines no other"),
        ("own.py", "declares no @attack"),
        ("own.py:failing", "own.py, line 2, raised ZeroDivisionError"),
        ("own.py:wide", "one number for each file"),
        ("broken.py:f", "broken.py raised SyntaxError"),
    ],
)
def test_mistakes_are_one_line(model_folder, tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("def failing(t):\n  return 1 / 0\ndef wide(t): return [1, 2]\n")
    Path("broken.py").write_text("def f(:\n")
    with pytest.raises(AftertasteError, match=message):
        score(FILES, model_folder, attacks=given)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda p: p.logits[:, 10**6], "raised IndexError"), (lambda p: p.logits.sum(), "a row for")],
)
def test_a_faulty_statistic_is_not_blamed_on_the_files(model_folder, function, message):
    needy = attack(needs=[token_statistic(function)])(lambda trace: 0)
    with pytest.raises(AftertasteError, match=message):
        score(FILES, model_folder, attacks=needy)


def test_the_page_uses_exported_names_alone(mine):
    assert set(re.findall(r"from (aftertaste\S*) import", mine.read_text())) == {"aftertaste"}
    assert runpy.run_path(str(mine))["worst_tokens"].cites == "our paper, section 3"
