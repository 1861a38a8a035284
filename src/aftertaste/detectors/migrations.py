"""Migrations of `detector.json` from each earlier format to the next. Weights never change."""

from collections.abc import Callable
from typing import Any

Tree = dict[str, Any]


def _from_format_1(tree: Tree) -> Tree:
    """List the parts with their feature sets. Format 1 has a fixed field for each part."""
    old, report = _rename_tags(tree), tree["report"]
    new = {"$type": old["$type"], "origin": old["origin"], "report": report}
    if old["$type"] == "text":
        return new | {"parts": [_part("text", [_features("text/1")], old["classifier"])]}
    parts = _sersem_parts(old) if old["$type"] == "sersem" else _stack_parts(old)
    return new | {"parts": parts, "blend": old["blend"]}


def _sersem_parts(old: Tree) -> list[Tree]:
    probes = zip(old["layers"], old["networks"], strict=True)
    parts = [_part("probe", [_features("both_means/1", n)], network) for n, network in probes]
    if old["blend"]:
        logit = {"$attack": "sersem_logit", "column": "sersem_logit", "arguments": {}}
        parts.append(_part("logit", [logit], {"$type": "as_given"}))
    return parts


def _stack_parts(old: Tree) -> list[Tree]:
    def on_evidence(name: str, classifier: Tree) -> Tree:
        wrapped = {"$type": "with_rarity", "rarity": old["rarity"], "classifier": classifier}
        return _part(name, [_features("evidence/1"), _features("first_uses/1")], wrapped)

    parts = []
    if old["linear"]:
        parts.append(_part("label_free", [_features("label_free_terms/1")], {"$type": "as_given"}))
        parts.append(on_evidence("evidence", old["linear"]))
    if old["networks"]:
        parts.append(on_evidence("networks", {"$type": "average", "members": old["networks"]}))
    if probes := old["probes"]:
        views = "plain_mean/1", "weighted_mean/1"
        features = [_features(views[probe["view"]], probe["layer"]) for probe in probes]
        average = {"$type": "average", "members": [probe["scorer"] for probe in probes]}
        parts.append(_part("probes", features, average))
    if old["text"]:
        parts.append(_part("text", [_features("text/1")], old["text"]))
    return parts


def _part(name: str, features: list[Tree], classifier: Tree) -> Tree:
    return {"$type": "fitted_part", "name": name, "features": features, "classifier": classifier}


def _features(name: str, layer: int | None = None) -> Tree:
    return {"$features": name, "layer": layer}


def _rename_tags(value: Any) -> Any:
    if isinstance(value, list):
        return [_rename_tags(item) for item in value]
    if isinstance(value, dict):
        tags = {"part": "$type", "array": "$array"}
        return {tags.get(key, key): _rename_tags(item) for key, item in value.items()}
    return value


def _from_format_2(tree: Tree) -> Tree:
    """Rename the field `hashes` to `row_ids` in the held-out scores that an entry saved."""
    if tree["$type"] == "learned":
        for score in tree["scores"]:
            score["held_out"]["row_ids"] = score["held_out"].pop("hashes")
    return tree


MIGRATIONS: dict[int, Callable[[Tree], Tree]] = {1: _from_format_1, 2: _from_format_2}
"""Each migration, keyed by the format that it reads."""
