"""The contents of `files.csv`, which accounts for every file of the input."""

from collections import defaultdict

import pyarrow as pa

from aftertaste.auditing.evidence.interface import NOT_TESTED, VERDICTS_BY_STRENGTH
from aftertaste.auditing.inputs.reading import AuditInputs

_SCHEMA = pa.schema([(name, pa.string()) for name in ("sample_id", "verdict", "status")])
_VERDICTS = (*VERDICTS_BY_STRENGTH, NOT_TESTED)


def files_table(inputs: AuditInputs, verdicts: pa.Table) -> pa.Table:
    """Return a row for each file that has rows in `verdicts`, and then for each that was left out.

    A file that was cut into functions gets the strongest verdict among them.
    """
    results = defaultdict(list)
    files = inputs.samples.files[: inputs.samples.num_suspects]
    for file, row in zip(files, verdicts.select(["verdict", "status"]).to_pylist(), strict=True):
        results[file].append(row)
    rows = [
        {"sample_id": file} | min(found, key=_strongest_first) for file, found in results.items()
    ]
    rows += [
        {"sample_id": file, "verdict": NOT_TESTED, "status": reason}
        for file, reason in inputs.left_out.items()
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _strongest_first(row: dict[str, str]) -> tuple[int, bool]:
    """Order by verdict. Among equals, "truncated" comes first, as it says that text went unread."""
    return _VERDICTS.index(row["verdict"]), row["status"] != "truncated"
