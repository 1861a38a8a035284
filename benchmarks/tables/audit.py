"""The tables of the audit's error rates and power."""

from collections import Counter
from statistics import median

from scipy.stats import binomtest

from benchmarks.tables import result, span

VERDICTS = ("seen", "confounded", "no evidence")


def _results(part):
    return result(f"audit-{part}")["results"]


def _verdict_counts(rows):
    """Return a table of verdict counts. Each row gives a title, audits and the kind to count."""
    table = [["", *VERDICTS, "share `seen`", "detectable AUC"]]
    for title, sets, kind in rows:
        audits = [each[kind] for each in sets.values() if kind in each]
        counts = Counter(audit["verdict"] for audit in audits)
        share = binomtest(counts["seen"], len(audits))
        table.append(
            [
                title,
                *(str(counts[verdict]) for verdict in VERDICTS),
                span(share.statistic, *share.proportion_ci(), 2),
                f"{median(audit['detectable_auc'] or 1 for audit in audits):.2f}",
            ]
        )
    return table


def packages():
    unseen, planted = (_results("report")[state] for state in ("unseen", "planted"))
    return _verdict_counts(
        [
            ("**Unseen**, later code as controls", unseen, "controls"),
            ("**Unseen**, no controls", unseen, "alone"),
            ("**Planted**, later code as controls", planted, "controls"),
            ("**Planted**, no controls", planted, "alone"),
            ("Unseen, no controls, by files", unseen, "files_alone"),
            ("Planted, no controls, by files", planted, "files_alone"),
            ("Unseen, with controls and a server's scores", unseen, "served"),
            ("Planted, with controls and a server's scores", planted, "served"),
            ("Unseen, another package as controls", unseen, "unrelated"),
            ("Unseen later files, no controls", unseen, "second_alone"),
            ("The same, under the planted model", planted, "second_alone"),
        ]
    )


def _verdict(audit):
    return f"{audit['verdict']} (p = {audit['p_value']:.2g})"


def tasks():
    found = _results("tasks")
    rows = {
        "Unplanted, whole, no controls": ("whole", "alone"),
        "Unplanted, one half against the other": ("unseen", "controls"),
        "The planted half against the other": ("planted", "controls"),
        "The planted half, no controls": ("planted", "alone"),
        "The other half under that model, no controls": ("planted", "second_alone"),
    }
    return [["", *found["whole"]]] + [
        [title, *(_verdict(each[kind]) for each in found[state].values())]
        for title, (state, kind) in rows.items()
    ]


def identifiers():
    found = _results("tasks")["identifiers"].values()
    p_values = (f"{each['p_values']['natural identifiers']:.2g}" for each in found)
    return [["", "Pythia-160m", "after planting"], ["p-value of the identifiers", *p_values]]


def _simulation_table(columns, titles):
    def cell(value):
        if isinstance(value, dict):
            return span(value["mean"], value["low"], value["high"])
        return "" if value is None else f"{value:.2g}"

    found = result("audit")["results"]
    return [["", *columns]] + [
        [title, *(cell(found[column].get(name)) for column in columns)]
        for name, title in titles.items()
    ]


def errors():
    titles = {
        "tested": "Files tested",
        "unseen_p_at_most_level": "Tested files with p ≤ 0.05",
        "false_discoveries": "False-discovery rate at q ≤ 0.05",
        "loose_false_discoveries": "False-discovery rate at q ≤ 0.2",
        "set_p_at_most_level": "Audits with a set p-value ≤ 0.05",
        "set_p_not_too_small": "Set p-values against uniform (one-sided KS p-value)",
        "bound_too_high": "Audits whose bound is too high",
        "stand_out": "Audits in which the set or a file passes",
        "text_differs": "Audits in which the text is said to differ",
    }
    return _simulation_table(["Pile", "Planted", "Planted, skewed"], titles)


def power():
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
    return _simulation_table(["100 members", "100 members, 100 unseen"], titles)


def speed():
    found = result("audit-speed")
    file, repository = found["one_file"], found["repository"]
    times = ", ".join(f"{seconds:.0f} s" for seconds in sorted(file["seconds"]))
    covered = f"{repository['seconds'] / 60:.1f} minutes, from {repository['files_read']} files"
    return [
        [found["hardware"], "Time"],
        [f"One file of {file['tokens']:,} tokens", times],
        [f"The first answer for {repository['files']} files", covered],
    ]
