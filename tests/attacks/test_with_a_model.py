"""The attacks, run through `score` on tiny models."""

import numpy as np
import pytest
import tiny
import torch

from aftertaste import AftertasteError, Notice, SourceFile, score
from aftertaste.attacks import built_in
from aftertaste.corpus import read
from aftertaste.stats.metrics import auc

FILES = [SourceFile(str(n), tiny.source_text(n, 3), "Python") for n in range(3)]
UNSEEN = [SourceFile(str(n), tiny.source_text(n)) for n in range(1000, 1020)]
LABEL_FREE = list(built_in())
# The made-up files have no capitals, so lowercase ties on them. It has a test of its own.
DIRECTED = [name for name in LABEL_FREE if name != "lowercase"]
DIRECTED += ["acmia:variant=ac", "acmia:variant=norm", "fsd:base=loss", "camia:combine=fisher"]


def log_probs(model, ids):
    with torch.no_grad():
        logits = model(torch.tensor([ids])).logits[0, :-1]
    return logits.log_softmax(1)[range(len(ids) - 1), ids[1:]]


@pytest.fixture(scope="module")
def all_attacks(memorised, model_folder):
    """A few members are known, too few for camia to take its directions from."""
    seen = [file for file in read(memorised.data) if file.label][:4]
    return score(
        memorised.data,
        memorised.model,
        attacks=DIRECTED,
        reference_model=model_folder,
        frequency_corpus=UNSEEN,
        recall_prefix=UNSEEN + seen,
    ).table


@pytest.mark.parametrize("name", ["membership_score", *DIRECTED])
def test_higher_means_member(all_attacks, memorised, name):
    labels = np.array([file.label for file in read(memorised.data)])
    assert auc(all_attacks[name].to_numpy(), labels) > 0.7


@pytest.mark.parametrize("bos", [False, True])
def test_recall_compares_the_same_tokens_with_and_without_the_prefix(bos):
    model, tokenizer = tiny.model(), tiny.tokenizer(bos)
    shots = [SourceFile("member", "never used", label=True), SourceFile("other", "value = 1\n")]
    table = score(FILES, model, attacks="recall", recall_prefix=shots, tokenizer=tokenizer).table
    ids = tokenizer(FILES[0].content).input_ids
    after = log_probs(model, tokenizer("value = 1\n").input_ids + ids[bos:])[1 - len(ids) :]
    expected = after.mean() / log_probs(model, ids).mean()
    assert table["recall"][0].as_py() == pytest.approx(expected.item(), abs=1e-4)


def test_reference_is_per_token_or_per_byte(model_folder, tmp_path):
    ids, other = tiny.tokenizer()(FILES[0].content).input_ids, tiny.model(seed=1)
    own, size = log_probs(tiny.model(), ids), len(FILES[0].content)
    per_byte = own.sum() / (size - len("def")) - log_probs(other, [0, *ids]).sum() / size
    for bos, expected in ((False, (own - log_probs(other, ids)).mean()), (True, per_byte)):
        folder = tiny.saved(tmp_path / str(bos), seed=1, bos=bos)
        table = score(FILES, model_folder, attacks="reference", reference_model=folder).table
        assert table["reference"][0].as_py() == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.filterwarnings("ignore:dc_pdd counts")
def test_a_score_does_not_depend_on_the_other_files(model_folder):
    attacks = [name for name in LABEL_FREE if "reference_model" not in built_in()[name].resources]
    known = [*UNSEEN, SourceFile("seen", tiny.source_text(2000), label=True)]
    attacks[attacks.index("fsd")] = "fsd:steps=2:base=loss"
    options = {"attacks": attacks, "recall_prefix": known, "cache": False}
    alone, among = (score(f, model_folder, max_tokens=64, **options) for f in (FILES[2:], FILES))
    assert among.table.to_pylist()[2] == pytest.approx(alone.table.to_pylist()[0], abs=1e-3)


def test_a_users_attack_is_one_function(model_folder):
    def worst(trace):
        return trace.log_prob.min()

    table = score(FILES, model_folder, attacks=["loss", worst]).table
    assert table.column_names[-2:] == ["loss", "worst"]
    ids = tiny.tokenizer()(FILES[0].content).input_ids
    assert table["worst"][0].as_py() == pytest.approx(
        min(log_probs(tiny.model(), ids).tolist()), abs=1e-4
    )
    with pytest.warns(Notice, match="nothing returned NaN"):
        named = score(FILES, model_folder, attacks={"nothing": lambda _: float("nan")}).table
    assert named["nothing"].null_count == 3


@pytest.mark.parametrize(
    ("attacks", "message"),
    [
        ("los", "Unknown attack 'los'"),
        ("sersem", "fit --method sersem"),
        ("reference", "--reference-model"),
        ("reference_ratio", "--reference-model"),
        ("con_recall", "a known member, and has none. Give --recall-prefix"),
        ("camia", "10 known non-members, and has none. Give --recall-prefix"),
        ("fsd", "a known non-member, and has none. Give --recall-prefix"),
        ("acmia:variant=normal", "one of ac, deriv, norm"),
        ("acmia:variant=ac:temperature=1", "Give another"),
        ({"status": len}, "Two columns"),
        ([lambda _: 1, lambda _: 2], "Two attacks"),
    ],
)
def test_attacks_that_cannot_run_are_refused(model_folder, attacks, message):
    with pytest.raises(AftertasteError, match=message):
        score(FILES, model_folder, attacks=attacks)


def test_cached_traces_of_the_reference_model_are_reused(model_folder, tmp_path):
    other = tiny.saved(tmp_path / "other", seed=1)
    both = score(FILES, [model_folder, other], attacks="loss").table
    scores = score(FILES, model_folder, attacks="reference", reference_model=other)
    assert scores.record["tokens_through_model"] == 0
    own, theirs = (both[f"loss@{model.name}"].to_numpy() for model in (model_folder, other))
    np.testing.assert_allclose(scores.table["reference"], own - theirs, atol=1e-6)
