"""Compare kinds of evidence that need no controls: `python -m benchmarks.audit_lines`.

The design packages and design tasks are scored with Pythia-160m before and after planting.
HumanEval and the widely copied packages are scored only before.
"""

import ast
import textwrap

import numpy as np
from scipy import stats

from aftertaste.attacks import Context
from aftertaste.auditing.evidence import identifiers
from aftertaste.tracing import Tracer
from aftertaste.tracing.options import PassSettings
from benchmarks import audit_data as data
from benchmarks.places import CACHE, save_result
from benchmarks.targets import tune_process

CONTEXTS, TARGETS, SKIPPED_TOKENS = 4, 20, 10
REWRITTEN = 20
# Shards have four tasks and the planted groups three, so that their boundaries don't line up.
SHARDS, SHARD_TASKS = 15, 4
SETTINGS = PassSettings(max_tokens=data.FUNCTION_TOKENS, cache=CACHE)


def codec(model, files):
    """Return CoDeC: the share of texts that are less likely after another (arXiv 2510.27055)."""
    traces = model.traces(files[: CONTEXTS + TARGETS])
    gap, targets = model.encode("\n\n"), traces[CONTEXTS:]
    after = model.log_probs(
        (
            np.concatenate([traces[place % CONTEXTS].sequence, gap, trace.sequence])
            for place, trace in enumerate(targets)
        ),
        last=[len(trace.ids) - SKIPPED_TOKENS for trace in targets],
    )
    pairs = zip(targets, after, strict=True)
    return np.mean([new.sum() < trace.log_prob[SKIPPED_TOKENS:].sum() for trace, new in pairs])


def rename_variables(text):
    """Return the code with its arguments and variables renamed, as `ast.unparse` formats it."""
    try:
        tree = ast.parse(textwrap.dedent(text))
    except SyntaxError:
        return None
    places = [(n, "arg") for n in ast.walk(tree) if isinstance(n, ast.arg)]
    places += [(n, "id") for n in ast.walk(tree) if isinstance(n, ast.Name)]
    bound = (getattr(n, f) for n, f in places if f == "arg" or isinstance(n.ctx, ast.Store))
    names = {name: f"v{n}" for n, name in enumerate(dict.fromkeys(bound)) if name != "self"}
    for node, field in places:
        setattr(node, field, names.get(getattr(node, field), getattr(node, field)))
    return textwrap.indent(ast.unparse(tree), text[: len(text) - len(text.lstrip())])


def over_rewrites(model, files):
    """Return the originals' mean log-probability per token, minus that of renamed copies."""
    pairs = [(file, text) for file in files if (text := rename_variables(file.content))][:REWRITTEN]
    originals, rewrites = (model.traces(side) for side in zip(*pairs, strict=True))
    return np.mean([t.log_prob.mean() for t in originals]) - np.mean(
        [t.log_prob.mean() for t in rewrites]
    )


def order_p_value(model, rows):
    """Test by a t-test whether tasks are likelier in order than shuffled (arXiv 2310.17623)."""
    random, texts, orders = np.random.default_rng(0), [data.task_file(r).content for r in rows], []
    for shard in np.arange(SHARDS * SHARD_TASKS).reshape(SHARDS, -1):
        while ((shuffled := random.permutation(shard)) == shard).all():
            pass
        orders += [shard, shuffled]
    joined = (model.encode("\n\n".join(texts[n] for n in order), 2048) for order in orders)
    own, other = np.reshape([each.sum() for each in model.log_probs(joined)], (-1, 2)).T
    return float(stats.ttest_rel(own, other, alternative="greater").pvalue)


def by_package(line, model_name, part="design", side=0):
    sets = {package.name: data.sides(package)[side] for package in data.packages(part)}
    with Tracer(model_name, SETTINGS) as tracer:
        return {name: float(line(Context(tracer), files)) for name, files in sets.items()}


def on_packages(model_name):
    return {line.__name__: by_package(line, model_name) for line in (codec, over_rewrites)}


def exact_tests(model_name, benchmarks):
    with Tracer(model_name, SETTINGS) as tracer:
        model = Context(tracer)
        found = identifiers.find_identifiers(data.identifier_snippets())
        ranks = identifiers.ranks_among_decoys(found, model)
        return {
            "identifiers": {"ranks": ranks, "p_value": identifiers.rank_sum_p_value(ranks)},
            "order": {name: order_p_value(model, data.task_rows(name)) for name in benchmarks},
        }


if __name__ == "__main__":
    tune_process()
    unseen = on_packages(data.MODEL) | exact_tests(data.MODEL, ["in order", "HumanEval"])
    planted = on_packages(data.planted_packages()) | exact_tests(data.planted_tasks(), ["in order"])
    unseen["codec_copied"] = by_package(codec, data.MODEL, "copied")
    planted["codec_later"] = by_package(codec, data.planted_packages(), side=1)
    save_result("audit-lines", results={"unseen": unseen, "planted": planted})
