"""The entry's run record, built from the stages' results. docs/entry.md lists its keys."""

from collections import Counter
from typing import Any

import numpy as np

from aftertaste.entry.coverage import Coverage
from aftertaste.entry.results import Results
from aftertaste.entry.signals import EntrySignal


def build_record(results: Results, initial: dict[str, Any]) -> dict[str, Any]:
    """Return the `initial` record with the events merged in, and the state of each signal.

    An event extends a list, updates a dictionary, adds to a count, and otherwise sets its field.
    """
    record = dict(initial)
    for event in results.events:
        old = record.get(event.key)
        if isinstance(old, dict):
            record[event.key] = old | event.value
        else:
            record[event.key] = event.value if old is None else old + event.value
    signals = [
        s for s in results.signals.values() if s.test_scores is not None or s.gain or s.left_out
    ]
    extra_passes = [_signal_record(s, results) for s in signals if s.source == "extra_passes"]
    return record | {
        "signals": [_signal_record(signal, results) for signal in signals],
        "extra_passes": [*record["extra_passes"], *extra_passes],
        "validation": results.blend.validation,
        "declared_resources": {
            signal.name: {"labelled_rows": _count_labels(signal), "what": signal.declaration}
            for signal in signals
            if signal.declaration and results.uses(signal.name)
        },
        "read": _rows_by_token_limit(results.coverage),
        "problems": dict(Counter(results.coverage.problems.values()).most_common(20)),
    }


def describe_signal(signal: EntrySignal, used: bool) -> str:
    """Say whether a signal is used and why, for the log and the record."""
    verdict = "used" if used else f"left out, as {signal.left_out or 'no test row has it'}"
    if used and signal.prior:
        verdict += f", with a weight of at least {signal.prior}"
    if signal.gain is None:
        return verdict + (", since no labelled rows can show its worth" if used else "")
    interval = "{auc:+.3f} ({auc_low:+.3f} to {auc_high:+.3f})".format_map(signal.gain)
    return f"{verdict}; AUC gain {interval} on {len(signal.learned.held_out):,} labelled rows"


def _signal_record(signal: EntrySignal, results: Results) -> dict[str, Any]:
    used = results.uses(signal.name)
    record = {
        "name": signal.name,
        "kind": signal.learned.kind,
        "used": used,
        "reason": "waiting for its pass" if signal.is_pending else describe_signal(signal, used),
        "rows": len(signal.learned.held_out),
    }
    if gain := signal.gain:
        record["auc_gain"] = gain["auc"]
        record["auc_gain_low"], record["auc_gain_high"] = gain["auc_low"], gain["auc_high"]
    return record


def _count_labels(signal: EntrySignal) -> int:
    detector = signal.learned.detector
    return len(detector.origin.seen if detector else signal.learned.held_out)


def _rows_by_token_limit(coverage: Coverage) -> dict[str, int]:
    limits = Counter(np.where(np.isinf(coverage.complete_at), coverage.max_tokens, -1).tolist())
    names = {-1: "whole", 0: "unread"}
    return {names.get(limit, str(limit)): rows for limit, rows in sorted(limits.items())}
