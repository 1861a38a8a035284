"""How well each method tells members from non-members."""

from benchmarks.tables import auc_span, change, result, span, tpr_span

TITLES = {
    "fitted_with_text": "**our detector, with the text**",
    "fitted": "**our detector**",
    "label_free": "**our label-free score**",
    "joined_ridge": "joined ridge",
    "memtrace": "memTrace",
    "sersem": "SERSEM",
    "text_only": "text alone",
    "calibrated_probs": "CalibratedProbs",
    "min_k_pp": "Min-K%++",
    "loss": "Loss",
    "reference_ratio": "reference, as a ratio",
    "training_prefix": "Loss after the end-of-text token",
    "part:pooling": "our learned pooling alone",
    "part:finetune": "our fine-tuned layers alone",
    "part:probes": "our probes alone",
    "length": "length alone",
    "fitted:common_tokens": "our detector, rarest tokens blurred",
    "label_free:common_tokens": "our label-free score, rarest tokens blurred",
}
SIZES = ("70m", "160m")
LARGEST = "410m"
"""Run on the `report` rows alone."""


def mimir(*sizes):
    sizes = sizes or SIZES
    found = [
        result(f"mimir-{size}")[rows]["methods"] for size in sizes for rows in ("all", "matched")
    ]
    shown = "fitted_with_text fitted joined_ridge memtrace sersem text_only label_free"
    shown += " calibrated_probs loss min_k_pp reference_ratio"
    header = [f"{size.upper()}, {rows}" for size in sizes for rows in ("all", "matched")]
    return [["AUC (TPR at 1% FPR)", *header]] + [
        [TITLES[name], *(f"{m[name]['auc']:.3f} ({m[name]['tpr_at_1pct_fpr']:.2f})" for m in found)]
        for name in shown.split()
    ]


def _on_report_rows(key, sizes, *titles):
    rows = [["`report` rows", *titles]]
    for size in sizes:
        for subset, title in (("report", "all"), ("report_matched", "matched")):
            gains = result(f"mimir-{size}")[subset][key].values()
            rows.append([f"{size.upper()}, {title}", *(change(*gain) for gain in gains)])
    return rows


def mimir_gains():
    return _on_report_rows(
        "gains",
        (*SIZES, LARGEST),
        "label-free over the best published",
        "detector over the better baseline",
        "what the model adds to the text",
    )


def second_model():
    return _on_report_rows(
        "second_model", (LARGEST,), "over the label-free score", "over the best published"
    )


def extra_passes():
    found = result("extra-passes-mimir")
    gains = {name.removesuffix(" over loss"): change(*g) for name, g in found["gains"].items()}
    return [["", "AUC", "over Loss"]] + [
        [TITLES.get(name, f"`{name}`"), f"{method['auc']:.3f}", gains.get(name, "")]
        for name, method in found["methods"].items()
    ]


def parity():
    names = "loss", "min_k", "zlib"
    return [["rank correlation (files within 1%)", *(f"`{name}`" for name in names)]] + [
        [
            size.upper(),
            *(
                "{rank_correlation:.5f} ({within_1pct:.1%})".format(
                    **result(f"mimir-{size}")["parity"][name]
                )
                for name in names
            ),
        ]
        for size in (*SIZES, LARGEST)
    ]


def licences():
    found = result("licences")
    shown = "fitted_with_text text_only fitted part:finetune part:pooling part:probes"
    shown += " joined_ridge memtrace sersem length"
    return [["", "AUC", "TPR at 1% FPR"]] + [
        [
            TITLES[name],
            span(*found["auc_by_projects"][name]),
            f"{found['methods'][name]['tpr_at_1pct_fpr']:.3f}",
        ]
        for name in shown.split()
    ]


def licence_gains():
    titles = (
        "Our detector over the better baseline, in AUC",
        "What the model adds to the text, in AUC",
        "Fine-tuning over learned pooling, in AUC",
        "Our detector over the better baseline, in TPR",
    )
    gains = result("licences")["gains"].values()
    return [["", "paired difference"]] + [
        [title, change(*gain)] for title, gain in zip(titles, gains, strict=False)
    ]


def aiming():
    gains = result("licences")["gains"]
    found = {
        **{f"MIMIR, {size.upper()}": result(f"mimir-{size}")["report"]["aiming"] for size in SIZES},
        "Licences": gains["score: aimed over fitted"],
        "Licences, with the text": gains["score: aimed_with_text over fitted_with_text"],
        "Fine-tuned in": result("planted-pythia")["aiming"],
    }
    return [["held-out rows", "change in the score"]] + [[n, change(*g)] for n, g in found.items()]


def planted():
    methods = result("planted-pythia")["methods"]
    shown = (
        "fitted fitted:common_tokens label_free label_free:common_tokens min_k_pp loss joined_ridge"
    )
    return [["", "AUC", "TPR at 1% FPR"]] + [
        [TITLES[name], auc_span(methods[name]), tpr_span(methods[name])] for name in shown.split()
    ]
