"""A stand-in for the competition's data: permissive code as members, copyleft as non-members.

As in the competition, only the files that a bag of words misclassifies are kept. No model is
trained on the members, so the set measures telling two sources apart, not memory.
"""

import logging
import math
import random
import re
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from aftertaste._util.outputs import atomic_file, write_json
from aftertaste.corpus.duplicates import duplicate_groups
from benchmarks.licence_labels import MEMBER, NON_MEMBER
from benchmarks.licence_sources import labelled_files
from benchmarks.places import WORK

ROWS = {"train": 21_000, "design": 2_500, "report": 4_000}
FILTER_SHARE = 0.15
LARGEST_SHARE = 0.1
_CHARACTERS_COMPARED = 3_000
_VERSION = re.compile(r"([-.]?v?\d[\d.]*)(?=(-java)?$)")


def build():
    """The folder that holds train.parquet, design.parquet, report.parquet and summary.json."""
    folder = WORK / "licences"
    if (folder / "summary.json").exists():
        return folder
    learnt_from, files = set_aside(without_duplicates(labelled_files(folder)))
    mistakes, filters = [], {}
    for language, group in _grouped(files, lambda file: file.language).items():
        wrong = misclassified(group, [file for file in learnt_from if file.language == language])
        filters[language] = _filter_summary(group, wrong)
        mistakes += capped(wrong)
    splits = {name: balanced(group, ROWS[name]) for name, group in split(mistakes, ROWS).items()}
    for name, group in splits.items():
        with atomic_file(folder / f"{name}.parquet") as scratch:
            pq.write_table(pa.Table.from_pylist([_row(file) for file in group]), scratch)
    counts = {name: _split_summary(group) for name, group in splits.items()}
    write_json(folder / "summary.json", {"filter": filters, "splits": counts})
    return folder


def project_of(file):
    """The source package's name less its version, as Debian ships some projects several times."""
    return _VERSION.sub("", file.package)


def without_duplicates(files):
    """One file of each group of near-duplicates, and none of a group that has both labels."""
    numbers = duplicate_groups(file.content[:_CHARACTERS_COMPARED] for file in files)
    number_of = dict(zip(files, numbers, strict=True))
    groups = _grouped(files, number_of.get).values()
    return [group[0] for group in groups if len({file.membership for file in group}) == 1]


def set_aside(files):
    """The files of a random share of the projects, for the filter to learn from, and the rest."""
    projects = sorted(set(map(project_of, files)))
    chosen = set(random.Random(0).sample(projects, round(FILTER_SHARE * len(projects))))
    sides = _grouped(files, lambda file: project_of(file) in chosen)
    return sides[True], sides[False]


def misclassified(files, learnt_from):
    """The files that a bag of words gets wrong, having learnt from other projects alone.

    A cross-validated filter would choose the held-out rows by the training rows' own labels, and
    whatever is fitted on those then scores below chance. It calls as many files members as there
    are, so that it errs equally often on the two classes.
    """
    words = TfidfVectorizer(min_df=5, max_features=50_000, sublinear_tf=True)
    classifier = LogisticRegression(class_weight="balanced", solver="liblinear", random_state=0)
    classifier.fit(
        words.fit_transform(file.content for file in learnt_from),
        [file.membership == MEMBER for file in learnt_from],
    )
    margins = classifier.decision_function(words.transform(file.content for file in files))
    is_member = np.array([file.membership == MEMBER for file in files])
    called_member = margins > np.sort(margins)[np.sum(~is_member) - 1]
    return [files[index] for index in np.flatnonzero(called_member != is_member)]


def capped(files):
    """No more from one project than `LARGEST_SHARE` of what its language's class had."""
    return [
        file
        for cell in _grouped(files, _cell).values()
        for project in _grouped(cell, project_of).values()
        for file in project[: math.ceil(LARGEST_SHARE * len(cell))]
    ]


def split(files, sizes):
    """Deal whole projects out, so that each language's classes divide about as `sizes` do."""
    projects = list(_grouped(files, project_of).values())
    random.Random(0).shuffle(projects)
    splits = {name: [] for name in sizes}
    held = {name: Counter() for name in sizes}
    for project in projects:
        cells = Counter(map(_cell, project))
        fullness = {
            name: sum(count * (held[name][cell] + count / 2) for cell, count in cells.items())
            / size
            for name, size in sizes.items()
        }
        emptiest = min(fullness, key=fullness.get)
        splits[emptiest] += project
        held[emptiest] += cells
    return splits


def balanced(files, rows):
    """At most `rows` files, shuffled, with as many members as non-members in each language.

    What is left out comes from the largest languages and, within a class, the largest projects.
    """
    cells = {cell: _projects_in_turn(group) for cell, group in _grouped(files, _cell).items()}
    pairs = [
        (rank, pair)
        for language in sorted({file.language for file in files})
        for rank, pair in enumerate(
            zip(*(cells.get((language, label), []) for label in (MEMBER, NON_MEMBER)), strict=False)
        )
    ]
    kept = [file for _, pair in sorted(pairs)[: rows // 2] for file in pair]
    random.Random(0).shuffle(kept)
    return kept


def _projects_in_turn(files):
    projects = _grouped(files, project_of).values()
    return [file for _, file in sorted(ranked for group in projects for ranked in enumerate(group))]


def _cell(file):
    return file.language, file.membership


def _grouped(files, key):
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return dict(sorted(groups.items()))


def _row(file):
    return {
        "sample_id": file.sample_id,
        "content": file.content,
        "language": file.language,
        "membership": file.membership,
        "project": project_of(file),
    }


def _filter_summary(files, wrong):
    totals, errors = (Counter(file.membership for file in group) for group in (files, wrong))
    return {
        "files": dict(totals),
        "misclassified": dict(errors),
        "accuracy": 1 - len(wrong) / len(files),
        "balanced_accuracy": 1 - np.mean([errors[label] / totals[label] for label in totals]),
    }


def _split_summary(files):
    languages = defaultdict(dict)
    for (language, membership), group in _grouped(files, _cell).items():
        projects = Counter(map(project_of, group))
        [(largest, its_rows)] = projects.most_common(1)
        languages[language][membership] = {
            "rows": len(group),
            "projects": len(projects),
            "largest_project": largest,
            "largest_share": its_rows / len(group),
        }
    return {"rows": len(files), "projects": len(set(map(project_of, files))), **languages}


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print(build())
