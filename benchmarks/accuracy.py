"""Every method in every labelled setting: python -m benchmarks.accuracy [SETTING...]

Targets and traces are kept, so a run that is cut short resumes, and a second run takes minutes.
"""

import sys
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import aftertaste
from aftertaste.attacks import default_attacks, label_free
from aftertaste.detectors.stack import fit_stack
from aftertaste.evaluation.result import REFERENCES
from aftertaste.stats.metrics import auc, auc_gain, auc_interval, measure
from benchmarks.ablations import fitted_variants, label_free_variants
from benchmarks.places import WORK, save_result
from benchmarks.settings import NAMES, REFERENCE_MODELS, setting
from benchmarks.targets import tune_process

COSTLY = ("recall", "reference", "gradient_norm")
COSTLY_ROWS = 64
PASSES = {"pac": 6, "recall": 2, "reference": 2, "gradient_norm": 3, "text_only": 0}
TOKENS_READ = (16, 32, 64, 128, 256)
LENGTH_BANDS = ((2, 127), (128, 255), (256, 256))


def held_out_scores(place):
    """Each method's column, from detectors that were fitted on other rows."""
    tables = []
    for training, held_out in place.folds:
        detectors = [
            aftertaste.fit(training, place.model, method=method, **place.options)
            for method in ("sersem", "aftertaste", "text")
        ]
        with_text = aftertaste.fit(training, place.model, with_text=True, **place.options)
        table = aftertaste.score(
            held_out,
            place.model,
            attacks=[*default_attacks(), "dc_pdd", "pac"],
            detector=detectors,
            frequency_corpus=training,
            **place.options,
        ).table
        combined = aftertaste.score(held_out, place.model, detector=with_text, **place.options)
        tables.append(table.append_column("fitted_with_text", combined.table["fitted"]))
    return pa.concat_tables(tables), detectors[1].report["parts"]


def costly_scores(name, place):
    """On a fixed random sample, since they cost ten passes between them."""
    rows = np.random.default_rng(0).permutation(len(place.judged))[:COSTLY_ROWS]
    files = [place.judged[row] for row in rows]
    scores = aftertaste.score(
        files, place.model, attacks=COSTLY, reference_model=REFERENCE_MODELS[name], **place.options
    )
    return rows, scores.table


def interval(scores, labels):
    low, high = auc_interval(np.asarray(scores), labels)
    return {"auc": auc(np.asarray(scores), labels), "auc_low": low, "auc_high": high}


def by_tokens_read(place):
    training, held_out = (
        list(aftertaste.trace(files, place.model, **place.options)) for files in place.folds[0]
    )
    curve = []
    for tokens in TOKENS_READ:
        fitting, judged = (
            [replace(row, trace=row.trace.first(tokens)) for row in rows]
            for rows in (training, held_out)
        )
        scores = {
            name: [default_attacks()[name](r.trace) for r in judged]
            for name in ("loss", "min_k_pp")
        }
        scores["label_free"] = [label_free(row.trace) for row in judged]
        scores["fitted"] = fit_stack(fitting).detector.score(judged)[:, 0]
        curve.append({"tokens": tokens} | {n: interval(s, place.labels) for n, s in scores.items()})
    return curve


def by_file_length(columns, lengths, labels):
    bands = [(low, high, (lengths >= low) & (lengths <= high)) for low, high in LENGTH_BANDS]
    return [
        {"from": low, "to": high, "rows": int(rows.sum())}
        | {n: interval(columns[n][rows], labels[rows]) for n in ("loss", "label_free", "fitted")}
        for low, high, rows in bands
        if len(set(labels[rows])) == 2
    ]


def run(name):
    place = setting(name)
    labels, (table, parts) = place.labels, held_out_scores(place)
    (WORK / name).mkdir(exist_ok=True)
    pq.write_table(table, WORK / name / "scores.parquet")
    names = [
        f.name for f in table.schema if f.type == pa.float64() and f.name != "membership_score"
    ]
    columns = {column: table[column].to_numpy() for column in names}
    references = [columns[column] for column in REFERENCES]
    measured = {column: measure(values, labels, references) for column, values in columns.items()}
    rows, costly = costly_scores(name, place)
    for column in COSTLY:
        fewer = [reference[rows] for reference in references]
        measured[column] = measure(costly[column].to_numpy(), labels[rows], fewer)
    best = max(REFERENCES, key=lambda column: measured[column].score)
    is_planted = len(place.folds) == 1
    save_result(
        f"accuracy-{name}",
        fitted_rows=len(place.folds[0][0]),
        judged_rows=len(labels),
        fitted_parts=parts,
        methods={n: asdict(m) | {"passes": PASSES.get(n, 1)} for n, m in measured.items()},
        best_of_first_edition=best,
        fitted_auc_over_it=auc_gain(columns["fitted"], columns[best], labels),
        model_adds_to_text=auc_gain(columns["fitted_with_text"], columns["text_only"], labels),
        ablations={n: interval(s, labels) for n, s in label_free_variants(place).items()},
        fitted_ablations={n: interval(s, labels) for n, s in fitted_variants(place).items()},
        by_tokens_read=by_tokens_read(place) if is_planted else [],
        by_file_length=by_file_length(columns, table["tokens"].to_numpy(), labels),
    )
    print(
        f"\n{name}: {len(labels)} held-out rows\n{'':18} AUC  (95% interval)  TPR   novelty score"
    )
    for column, m in sorted(measured.items(), key=lambda item: -item[1].score):
        print(
            f"{column:18}{m.auc:.3f} ({m.auc_low:.3f}, {m.auc_high:.3f}) "
            f"{m.tpr_at_1pct_fpr:.3f}  {m.novelty:.3f}  {m.score:.3f}"
        )


if __name__ == "__main__":
    tune_process()
    for name in sys.argv[1:] or NAMES:
        run(name)
