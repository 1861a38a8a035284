"""The parts that read hidden states, and the blends, on made-up traces with a known signal."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import tiny
import torch
from made_up import fit_rows, labelled_rows

from aftertaste import AftertasteError, LayerStates, Part, fit, load_detector, score
from aftertaste.attacks import built_in
from aftertaste.detectors import save_detector
from aftertaste.detectors.fitting import CHEAP_REFERENCES, needs_of, usable_parts
from aftertaste.detectors.parts import default_parts
from aftertaste.detectors.parts.dynamics import DYNAMICS, dynamics, layer_dynamics
from aftertaste.detectors.parts.pooling import MAX_TOKENS, MAX_WIDTH, POOLING, unit_tokens
from aftertaste.detectors.parts.probes import PROBES
from aftertaste.detectors.tail_blend import tail_blend
from aftertaste.stats.linear import blend
from aftertaste.stats.metrics import auc, measure


def changed(rows, change):
    return [replace(row, trace=replace(row.trace, **change(row))) for row in rows]


def held_out_auc(detector, rows, folder):
    save_detector(detector, folder)
    scores = load_detector(folder).score(rows)[:, 0]
    return auc(scores, np.array([row.file.label for row in rows]))


def layered(count, seed, layers, shift, width=6):
    random = np.random.default_rng(seed)

    def states(row):
        pooled = random.standard_normal((9, 2, width)) * 50 + 300
        pooled[layers, :, 0] += 50 * shift * row.file.label
        return {"pooled": dict(enumerate(pooled.astype(np.float16)))}

    return changed(labelled_rows(count, seed), states)


def test_probes_join_layers_that_each_say_little(tmp_path):
    fitted = fit_rows(layered(600, 0, slice(None), 0.6), [PROBES], 9)
    assert fitted.detector.needs.layers == tuple(range(9))
    # One layer alone allows an AUC of 0.66, and all nine 0.90.
    assert held_out_auc(fitted.detector, layered(600, 1, slice(None), 0.6), tmp_path) > 0.85


def test_probes_keep_to_the_layers_that_hold_the_signal(tmp_path):
    fitted = fit_rows(layered(200, 0, [4, 5, 6], 1.2, width=60), [PROBES], 9)
    assert fitted.detector.needs.layers == (4, 5, 6)
    assert held_out_auc(fitted.detector, layered(400, 1, [4, 5, 6], 1.2, width=60), tmp_path) > 0.75


def test_dynamics_are_the_mean_and_standard_deviation_of_each_layers_update():
    before, after = torch.tensor([[3.0, 0], [0, 1]]), torch.tensor([[3.0, 4], [0, 3]])
    stored = {dynamics.stored_name(2): dynamics(LayerStates(before, after)).mean(0).numpy()}
    trace = replace(labelled_rows(1)[0].trace, extra=stored)
    assert layer_dynamics.function(trace, 2) == pytest.approx([3, 0.8, 4, 1, 0.2, 1], abs=1e-5)


def with_a_needle(count, seed):
    """One token of a member lies far out, on either side: no mean shows it."""
    random = np.random.default_rng(seed)

    def states(row):
        tokens = random.standard_normal((random.integers(8, 24), 6))
        if row.file.label:
            tokens[random.integers(len(tokens)), 0] = random.choice([-5, 5])
        return {"extra": {unit_tokens.stored_name(1): tokens.astype(np.float16)}}

    return changed(labelled_rows(count, seed), states)


def test_learned_pooling_finds_one_token_among_many(tmp_path):
    fitted = fit_rows(with_a_needle(400, 0), [replace(POOLING, rows=Part.rows)])
    assert auc(fitted.out_of_fold.values, fitted.out_of_fold.labels) > 0.9
    assert held_out_auc(fitted.detector, with_a_needle(200, 1), tmp_path) > 0.9


def test_a_stored_pooling_network_is_the_one_that_was_validated():
    seen = {}

    def learner(data):
        seen["classifier"], seen["margins"] = POOLING.learner(data)
        seen["table"], seen["folds"] = next(data.tables()), data.folds
        return seen["classifier"], seen["margins"]

    fit_rows(with_a_needle(60, 0), [replace(POOLING, learner=learner, rows=Part.rows)])
    for fold, network in enumerate(seen["classifier"].members):
        held = seen["folds"] == fold
        found = network.margins(seen["table"][held])
        np.testing.assert_allclose(found, seen["margins"][held], rtol=1e-3, atol=1e-3)


def test_wide_states_are_folded_and_keep_their_angles():
    states = torch.randn(40, 3000, generator=torch.Generator().manual_seed(0)) + 0.5
    folded = unit_tokens(LayerStates(states, states))
    assert folded.shape == (40, MAX_WIDTH)
    before, after = (torch.nn.functional.normalize(x) for x in (states, folded))
    assert (before @ before.T - after @ after.T).abs().mean() < 0.06


def test_token_states_are_asked_for_only_when_the_labels_suffice():
    needs = [needs_of(usable_parts(default_parts(), n), 30) for n in (3999, 4000, 250_000)]
    assert [unit_tokens.at([6]) in each.statistics for each in needs] == [False, True, False]
    assert len(needs[0].layers) == 9


def test_every_part_runs_on_a_model(memorised):
    options = {"max_tokens": MAX_TOKENS + 20, "window": 32}
    for name in (PROBES.name, DYNAMICS.name, POOLING.name):
        detector = fit(memorised.data, memorised.model, parts=name, **options)
        assert detector.report["parts"] == [name] and detector.report["cost"] < 1
    long = [replace(labelled_rows(1)[0].file, content=tiny.source_text(0, 40))]
    (row,) = score(long, memorised.model, detector=detector).table.to_pylist()
    assert row["tokens"] > MAX_TOKENS and np.isfinite(row["fitted"])


def test_the_tail_blend_favours_a_score_that_is_sure_of_members_the_references_miss():
    def sample(seed):
        random, labels = np.random.default_rng(seed), np.arange(20_000) % 2 == 0
        # The first ranks well but has a heavy tail. The second is sure of a fifth of the members.
        broad = random.standard_t(2, len(labels)).clip(-9, 9) + 2.5 * labels
        sure = random.standard_normal(len(labels)) + 4 * labels * (random.random(len(labels)) < 0.2)
        return np.column_stack([broad, sure]), labels

    (scores, labels), (new, truth) = sample(0), sample(1)
    blends = blend(scores, labels), tail_blend(scores, labels, [scores[:, 0]])
    plain, aimed = (measure(each.margins(new), truth, [new[:, 0]]) for each in blends)
    assert aimed.novelty > plain.novelty + 0.05 and aimed.score > plain.score + 0.01


def test_aiming_at_the_score_never_does_worse_out_of_fold():
    rows = labelled_rows(400, tokens=0.15, states=0.5)
    references = [built_in()[name].scores([row.trace for row in rows]) for name in CHEAP_REFERENCES]
    plain, aimed = (fit_rows(rows, aim=aim) for aim in ("auc", "score"))
    chosen = aimed.detector.report["aim"]
    same = np.array_equal(plain.out_of_fold.values, aimed.out_of_fold.values)
    assert same == (chosen == "auc") and plain.detector.report["aim"] == "auc"
    scores = [
        measure(f.out_of_fold.values, f.out_of_fold.labels, references).score
        for f in (plain, aimed)
    ]
    assert scores[1] >= scores[0]


def test_groups_keep_a_detector_from_rating_itself_by_the_projects_that_it_knows():
    projects = np.arange(400) % 40
    table = pa.table(
        {
            "content": [f"import package_{p}\nvalue = {n}\n" for n, p in enumerate(projects)],
            "membership": projects % 2 == 0,
            "repository": projects,
            "side": projects % 2,
        }
    )
    assert fit(table, method="text").report["detector"]["auc"] > 0.99
    assert fit(table, method="text", group_column="repository").report["detector"]["auc"] < 0.7
    for column, message in (("side", "finer --group-column"), ("repo", "Give --group-column one")):
        with pytest.raises(AftertasteError, match=message):
            fit(table, method="text", group_column=column)
