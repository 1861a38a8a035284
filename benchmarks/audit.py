"""Does an audit keep its error rates, and how much does it find? `python -m benchmarks.audit`

Each set is scored once. Every split then goes through the audit's own selection, statistics and
text-only check.
"""

import tempfile
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from aftertaste import audit
from aftertaste.auditing.drift import check_text
from aftertaste.auditing.inference import infer
from aftertaste.auditing.samples import Samples, ScoredSamples, TokenFile, score_samples
from aftertaste.corpus import read
from aftertaste.corpus.source import ReadSettings
from aftertaste.stats.text import text_features
from aftertaste.tracing import Tracer
from aftertaste.tracing.options import PassSettings
from benchmarks.places import CACHE, public_data, save_result
from benchmarks.targets import TOKENS, planted, tune_process

SPLITS = 200
LEVEL = 0.05
# One exposure gives few discoveries at 0.05, so their error rate is also put to a harder test.
LOOSE_LEVEL = 0.2
MODEL, SYNPRUNE_TOKENS = "EleutherAI/pythia-70m", 64


@dataclass(frozen=True)
class Pool:
    """Scored files with known labels, from which suspects and controls are drawn."""

    scored: ScoredSamples
    features: object
    member: np.ndarray


def scored_pool(files, model):
    samples = Samples.from_files(files, [])
    settings = PassSettings(max_tokens=TOKENS, cache=CACHE, progress=True)
    with tempfile.TemporaryFile() as scratch, Tracer(model, settings) as tracer:
        token_file = TokenFile(scratch)
        scored = score_samples(samples, files, np.ones(len(files), bool), tracer, token_file)
        usable = scored.samples.usable
        features = text_features(token_file.text(r) if usable[r] else "" for r in range(len(files)))
    return Pool(scored, features, np.array([bool(file.label) for file in files]))


def audited(data, suspects, controls, random, with_text):
    """The figures of one audit. Hashes are drawn anew, as other files would have others."""
    rows, everyone = np.concatenate([suspects, controls]), data.scored.samples
    samples = replace(
        everyone,
        ids=rows,
        languages=[everyone.languages[row] for row in rows],
        suspect=np.arange(len(rows)) < len(suspects),
        usable=everyone.usable[rows],
        groups=everyone.groups[rows],
        hashes=random.integers(2**63, size=(len(rows), 2)),
    )
    found = infer(
        samples,
        data.scored.scores[rows],
        data.scored.tokens[rows],
        LEVEL,
        data.scored.text_statistics[rows],
    )
    member, small = data.member[rows], found.p <= LEVEL
    loose = found.q <= LOOSE_LEVEL
    figures = {
        "tested": found.tested.sum() / len(suspects),
        "false_discoveries": (found.flagged & ~member).sum() / max(found.flagged.sum(), 1),
        "loose_false_discoveries": (loose & ~member).sum() / max(loose.sum(), 1),
        "set_p_at_most_level": found.set_p_value <= LEVEL,
        "set_p_below_0.001": found.set_p_value < 0.001,
        "bound_too_high": found.seen_at_least > (found.distinct & member).sum(),
        "share_seen_at_least": found.seen_at_least / found.distinct.sum(),
        "stand_out": found.significant,
    }
    if (unseen := found.tested & ~member).any():
        figures["unseen_p_at_most_level"] = small[unseen].mean()
    if (members := samples.suspect & member).any():
        # A member that could not be tested counts as missed.
        figures["members_p_at_most_level"] = small[members].mean()
        figures["members_flagged"] = found.flagged[members].mean()
        figures["members_loosely_flagged"] = loose[members].mean()
    if with_text:
        text = check_text(found, lambda checked: data.features[rows[checked]])
        figures["text_differs"] = text.differs
    return figures, found.set_p_value


def repeated(data, draw, with_text=False):
    """Each figure's mean over the splits, with a 95% interval for the luck of the splits."""
    random = np.random.default_rng(0)
    runs, set_p = zip(
        *(audited(data, *draw(random), random, with_text) for _ in range(SPLITS)), strict=True
    )
    figures = {name: with_interval(np.array([run[name] for run in runs])) for name in runs[0]}
    # One-sided: only too many small p-values speak against the test.
    uniform = stats.kstest(set_p, "uniform", alternative="greater").pvalue
    return figures | {"set_p_not_too_small": float(uniform), "largest_set_p": max(set_p)}


def with_interval(values):
    if np.isin(values, (0, 1)).all():
        low, high = stats.binomtest(int(values.sum()), len(values)).proportion_ci()
    else:
        low, high = values.mean() + 1.96 * stats.sem(values) * np.array([-1, 1])
    return {"mean": float(values.mean()), "low": max(float(low), 0), "high": min(float(high), 1)}


def random_split(rows, suspects):
    return lambda random: np.split(random.permutation(rows), [suspects])


def skewed_split(data, rows, suspects):
    """Go and Java files are nine times as likely as the others to be drawn as suspects."""
    languages = np.array(data.scored.samples.languages)[rows]
    odds = np.where(np.isin(languages, ["Go", "Java"]), 9.0, 1.0)

    def draw(random):
        chosen = random.choice(rows, suspects, replace=False, p=odds / odds.sum())
        return chosen, np.setdiff1d(rows, chosen)

    return draw


def mixture(data, validation, members, unseen):
    """Suspects are validation rows, which no formula was chosen on. Controls are training rows."""
    pools = [np.flatnonzero(validation & (data.member == side)) for side in (True, False)]
    controls = np.flatnonzero(~validation & ~data.member)

    def draw(random):
        sizes = zip(pools, (members, unseen), strict=True)
        return np.concatenate([random.permutation(pool)[:size] for pool, size in sizes]), controls

    return draw


def synprune():
    files = list(read(public_data("synprune_python.jsonl.gz")))
    summary = audit(
        [file for file in files if file.label],
        MODEL,
        controls=[file for file in files if not file.label],
        max_tokens=SYNPRUNE_TOKENS,
        cache=CACHE,
        progress=True,
    ).summary
    kept = "verdict", "text_only_auc", "text_only_threshold", "set_p_value", "flagged", "cues"
    return {name: summary[name] for name in kept}


def run():
    documents = list(read(public_data("pile_test_github.jsonl.gz")))
    pile = scored_pool([replace(f, language=None, label=False) for f in documents], MODEL)
    folder = planted("pythia")
    train, held = (list(read(folder / "data", ReadSettings(s))) for s in ("train", "validation"))
    train = [file for file in train if not file.label]
    target = scored_pool(train + held, folder / "model")
    validation = np.arange(len(train + held)) >= len(train)
    unseen = np.flatnonzero(~target.member)
    return {
        "Pile": repeated(pile, random_split(np.arange(len(documents)), 300), with_text=True),
        "Planted": repeated(target, random_split(unseen, 300), with_text=True),
        "Planted, skewed": repeated(target, skewed_split(target, unseen, 300)),
        "100 members": repeated(target, mixture(target, validation, 100, 0)),
        "100 members, 100 unseen": repeated(target, mixture(target, validation, 100, 100)),
        "SynPrune": synprune(),
    }


if __name__ == "__main__":
    tune_process()
    save_result("audit", splits=SPLITS, level=LEVEL, results=run())
