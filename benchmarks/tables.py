"""Result files as rows of text, the header first. The docs and the paper share these tables."""

import json

from benchmarks.places import RESULTS

SETTINGS = {
    "pythia": "Planted Pythia-70m",
    "smollm2": "Planted SmolLM2-135M",
    "pile": "Pile overlap",
    "shifted": "Shifted",
}
OURS = ("fitted_with_text", "fitted", "label_free")


def result(name):
    path = RESULTS / f"{name}.json"
    if not path.exists():
        raise SystemExit(f"{path} is missing. Run its benchmark first.")
    return json.loads(path.read_text())


def markdown(rows):
    header, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def span(value, low, high, digits=3):
    return f"{value:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def auc_span(row, digits=3):
    return span(row["auc"], row["auc_low"], row["auc_high"], digits)


def tpr_span(row):
    return span(row["tpr_at_1pct_fpr"], row["tpr_low"], row["tpr_high"], 2)


def change(value, low, high):
    return f"{value:+.3f} ({low:+.3f} to {high:+.3f})"


def accuracy(name):
    found = result(f"accuracy-{name}")
    rows = [["method", "AUC", "TPR at 1% FPR", "novelty", "score", "passes"]]
    for method, m in sorted(found["methods"].items(), key=lambda item: -item[1]["score"]):
        sampled = m["members"] + m["non_members"] < found["judged_rows"]
        title = f"**`{method}`**" if method in OURS else f"`{method}`" + " †" * sampled
        scores = f"{m['novelty']:.3f}", f"{m['score']:.3f}", str(m["passes"])
        rows.append([title, auc_span(m), tpr_span(m), *scores])
    return rows


def headline():
    names = ("pythia", "smollm2", "pile")
    found = [result(f"accuracy-{name}")["methods"] for name in names]
    titles = {
        "fitted": "**our fitted detector**",
        "label_free": "**our label-free score**",
        "min_k_pp": "Min-K%++",
        "loss": "Loss",
        "sersem": "SERSEM",
    }
    return [["AUC (95% interval)", *(SETTINGS[name] for name in names)]] + [
        [title, *(auc_span(methods[method], 2) for methods in found)]
        for method, title in titles.items()
    ]


def ablations(digits=3):
    return _variants("ablations", "label-free score", digits)


def fitted_ablations(digits=3):
    return _variants("fitted_ablations", "fitted detector", digits)


def _variants(key, title, digits):
    found = [result(f"accuracy-{name}")[key] for name in SETTINGS]
    return [[title, *SETTINGS.values()]] + [
        [name.replace("_", " "), *(auc_span(each[name], digits) for each in found)]
        for name in found[0]
    ]


def file_lengths():
    methods = ("loss", "label_free", "fitted")
    return [["tokens in the file", "rows", *(f"`{name}`" for name in methods)]] + [
        [
            f"{band['from']} to {band['to']}"
            if band["to"] > band["from"]
            else f"{band['to']}, cut",
            str(band["rows"]),
            *(auc_span(band[name]) for name in methods),
        ]
        for band in result("accuracy-pythia")["by_file_length"]
    ]


def rehearsal(file="rehearsal"):
    return [["run", "AUC", "TPR at 1% FPR", "novelty", "score", "time used", "budget"]] + [
        [
            name.replace("_", " "),
            auc_span(run),
            tpr_span(run),
            *(f"{run[key]:.3f}" for key in ("novelty", "score")),
            *(f"{run[key]:.0f} s" for key in ("seconds", "budget_seconds")),
        ]
        for name, run in result(file)["runs"].items()
    ]


def speed():
    models = result("speed-cpu")["models"]

    def row(title, cell):
        return [title, *(cell(model) for model in models.values())]

    def process(way):
        def cell(model):
            seconds, ours = (model["ways"][name]["process_seconds"] for name in (way, "ours"))
            return f"{seconds:.1f} s" + f" ({seconds / ours:.2f} × ours)" * (way != "ours")

        return cell

    def floor(route):
        def cell(model):
            seconds = model["floor_seconds"][route]
            shares = (seconds / model["ways"][way]["seconds"] for way in ("ours", "starter"))
            return "{:.0f} GFLOP/s; ours {:.0%}, starter {:.0%}".format(
                model["gflops"][route], *shares
            )

        return cell

    return [
        ["", *(name.split("/")[1] for name in models)],
        row("files; tokens", lambda m: f"{m['files']}; {m['tokens']:,}"),
        row("**ours, all one-pass attacks**", process("ours")),
        row("starter kit's way, loss alone", process("starter")),
        row("lm-evaluation-harness", process("harness")),
        row("first edition's way, four passes", process("first_edition")),
        row(
            "our tokens a second, once loaded",
            lambda m: f"{m['tokens'] / m['ways']['ours']['seconds']:,.0f}",
        ),
        row("floor at PyTorch's default matrix speed", floor("default")),
        row("floor at oneDNN's matrix speed", floor("fastest")),
        row("model busy, first batch to last", lambda m: f"{m['ways']['ours']['model_busy']:.1%}"),
        row(
            "largest gap to the starter's loss",
            lambda m: f"{m['largest_gap_to_starters_loss']:.0e}",
        ),
    ]


def memory():
    found = result("memory")
    titles = {
        "wide_vocabulary": "one window, vocabulary of 150,000",
        "5000_files": "short files",
        "50000_files": "short files",
        "50000_files_again": "the same, from the store",
        "real_files": "real files, up to 512 tokens",
        "real_files_again": "the same, from the store",
    }
    rows = [["run", "files", "tokens", "whole process", "files a second", "peak memory"]]
    for name, title in titles.items():
        run = found[name]
        rate = f"{run['files'] / run['process_seconds']:,.0f}" * (run["files"] > 1)
        sizes = f"{run['files']:,}", f"{run['tokens']:,}", f"{run['process_seconds']:.1f} s"
        rows.append([title, *sizes, rate, f"{run['peak_mb']:,.0f} MB"])
    return rows


def store_size():
    return [
        ["store, without pooled states"],
        [f"{result('memory')['store_bytes_per_token']:.1f} bytes a token"],
    ]


def large_fit():
    found = result("large-fit")
    return [["method", "rows", "CPU time", "peak memory"]] + [
        [
            f"`{name}`",
            f"{found['rows']:,}",
            f"{run['cpu_seconds']:.0f} s",
            f"{run['peak_mb'] / 1e3:.1f} GB",
        ]
        for name, run in found.items()
        if name in ("aftertaste", "text")
    ]


def cheaper():
    found = result("cost")
    chosen, (cheap, whole) = found["chosen"], found["ours"]

    def row(title, point, cost):
        return [title, cost, auc_span(point), change(*point["auc_over_full_sersem"])]

    return [
        ["detector", "share of a full pass", "AUC", "against full SERSEM"],
        ["`sersem`", "1", auc_span(found["full"]), ""],
        row(
            "`sersem --cost 0.333`",
            chosen,
            f"{chosen['cost']:.2f} (measured: {chosen['times_cheaper']:.1f} times cheaper)",
        ),
        row("`aftertaste --cost 0.333`", cheap, f"{cheap['cost']:.2f}"),
        row("`aftertaste`", whole, "1"),
    ]


def precision():
    header = ["bfloat16 against float32", "rows", "times faster", "rank correlation", "AUC change"]
    return [header] + [
        [
            SETTINGS[name],
            str(run["rows"]),
            f"{run['float32']['cpu'] / run['bfloat16']['cpu']:.1f}",
            f"{run['rank_correlation']:.3f}",
            change(*run["auc_change"]),
        ]
        for name, run in result("cost")["precision"].items()
    ]


def _audits(columns, titles):
    def cell(value):
        if isinstance(value, dict):
            return span(value["mean"], value["low"], value["high"])
        return "" if value is None else f"{value:.2g}"

    found = result("audit")["results"]
    return [["", *columns]] + [
        [title, *(cell(found[column].get(name)) for column in columns)]
        for name, title in titles.items()
    ]


def audit_errors():
    titles = {
        "tested": "Suspects tested",
        "unseen_p_at_most_level": "Tested suspects with p ≤ 0.05",
        "false_discoveries": "False-discovery rate at q ≤ 0.05",
        "loose_false_discoveries": "False-discovery rate at q ≤ 0.2",
        "set_p_at_most_level": "Audits with a set p-value ≤ 0.05",
        "set_p_not_too_small": "Set p-values against uniform (one-sided KS p-value)",
        "bound_too_high": "Audits whose bound is too high",
        "stand_out": "Audits in which the set or a file passes",
        "confounded": "Audits called confounded",
    }
    return _audits(["Pile", "Planted", "Planted, skewed"], titles)


def audit_power():
    titles = {
        "members_p_at_most_level": "Members with p ≤ 0.05",
        "members_flagged": "Members flagged at q ≤ 0.05",
        "false_discoveries": "False-discovery rate at q ≤ 0.05",
        "members_loosely_flagged": "Members flagged at q ≤ 0.2",
        "loose_false_discoveries": "False-discovery rate at q ≤ 0.2",
        "set_p_below_0.001": "Audits with a set p-value below 0.001",
        "share_seen_at_least": "Lower bound on the share seen",
        "bound_too_high": "Audits whose bound is too high",
    }
    return _audits(["100 members", "100 members, 100 unseen"], titles)


def audit_shortcut():
    halves = result("audit")["results"]["SynPrune"]
    cues = ("{cue}: {suspects:.0%} against {controls:.0%}".format(**cue) for cue in halves["cues"])
    return [
        ["SynPrune's halves", ""],
        ["Verdict", halves["verdict"]],
        ["Text-only AUC", f"{halves['text_only_auc']:.2f}"],
        ["Strongest cue", next(cues, "none")],
        ["Set p-value", f"{halves['set_p_value']:.2g}"],
    ]
