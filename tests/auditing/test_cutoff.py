"""`--cutoff` on small repositories. The cutoff is always the end of 2022."""

import base64
import json
import os
import re
import shutil
import subprocess
from datetime import date, datetime, timezone
from pathlib import Path
from xml.etree import ElementTree

import pytest
from tiny import source_text

from aftertaste import AftertasteError, Notice, audit
from aftertaste.auditing.inputs.cutoff import parse_cutoff, split_at_cutoff
from aftertaste.corpus import MAX_FILE_BYTES

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
CUTOFF = parse_cutoff("2022-12-31")


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "-b", "main")

    def git(self, *arguments, year=2024, committed=None):
        environment = os.environ | {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_AUTHOR_DATE": f"{year}-06-01T12:00:00Z",
            "GIT_COMMITTER_DATE": f"{committed or year}-06-01T12:00:00Z",
        }
        who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        command = ["git", "-C", self.folder, *who, *arguments]
        subprocess.run(command, env=environment, check=True, capture_output=True)

    def commit(self, year, files, committed=None):
        """Commit `files`. An integer is a seed for the file's text, and None deletes the file."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(source_text(text) if isinstance(text, int) else text)
        self.git("add", "-A")
        self.git("commit", "-m", "Change", year=year, committed=committed)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path / "repository")
    monkeypatch.chdir(made.folder)
    return made


def old_and_new(*paths):
    split = split_at_cutoff(paths or ["."], CUTOFF, None)
    return {f.sample_id: f.content for f in split.old}, {f.sample_id for f in split.new}


def test_old_files_are_read_as_they_stood_at_the_cutoff(repository):
    repository.commit(2020, {"a.py": 1, "gone.py": 2, "notes.txt": "no code"})
    repository.commit(2021, {"a.py": 3})
    repository.commit(2023, {"a.py": 4, "b.py": 5, "gone.py": None})
    Path("a.py").write_text("edited, and not committed")
    Path("untracked.py").write_text(source_text(6))
    assert old_and_new() == ({"a.py": source_text(3)}, {"b.py"})
    split = split_at_cutoff(["."], CUTOFF, None)
    assert (len(split.edited.blobs), split.uncommitted) == (1, 1)


def test_a_notebook_with_large_outputs_is_read_whole(repository):
    cell = {"cell_type": "code", "source": "x = 1\n", "outputs": ["x" * MAX_FILE_BYTES]}
    repository.commit(2020, {"a.ipynb": json.dumps({"cells": [cell], "nbformat": 4}), "b.py": 1})
    old, _ = old_and_new()
    assert old["a.ipynb"].strip() == "x = 1" and old["b.py"] == source_text(1)


def test_renames_and_copies_stay_old(repository):
    edited = source_text(1) + "# more\n"
    repository.commit(2020, {"a.py": 1, "b.py": 2, "c.txt": 3})
    repository.commit(2023, {"a.py": None, "x/moved.py": edited, "copy.py": 2})
    repository.commit(2024, {"x/moved.py": None, "y/again.py": edited + "# more still\n"})
    repository.commit(2025, {"c.txt": None, "c.py": 3, "a.py": 9})
    old = {"y/again.py": 1, "b.py": 2, "copy.py": 2, "c.py": 3}
    assert old_and_new() == ({name: source_text(seed) for name, seed in old.items()}, {"a.py"})


def test_a_restored_file_is_old_and_an_empty_one_passes_nothing_on(repository):
    repository.commit(2020, {"a.py": 1, "empty.py": ""})
    repository.commit(2021, {"a.py": None})
    repository.commit(2023, {"a.py": 1, "empty.py": None, "fresh.py": ""})
    repository.commit(2024, {"fresh.py": 2})
    assert old_and_new() == ({"a.py": source_text(1)}, {"fresh.py"})


def test_either_date_before_the_cutoff_makes_a_file_old(repository):
    repository.commit(2020, {"a.py": 1})
    repository.commit(2023, {"a.py": 2, "new.py": 3})
    repository.commit(2021, {"rebased.py": 4, "a.py": 5}, committed=2024)
    repository.commit(2024, {"misdated.py": 6}, committed=2021)
    old, new = old_and_new()
    assert set(old) == {"a.py", "rebased.py", "misdated.py"} and new == {"new.py"}
    assert old["a.py"] == source_text(1)


def test_a_merge_does_not_make_a_branchs_files_new(repository):
    repository.commit(2020, {"a.py": 1})
    repository.git("switch", "-c", "side")
    repository.commit(2021, {"side.py": 2})
    repository.git("switch", "main")
    repository.commit(2023, {"new.py": 3})
    repository.git("merge", "--no-commit", "side")
    repository.commit(2024, {"in_merge.py": 4, "a.py": None, "b.py": source_text(1) + "# more\n"})
    old, new = old_and_new()
    assert set(old) == {"b.py", "side.py"} and new == {"new.py", "in_merge.py"}


def test_a_merged_subtree_keeps_its_dates(repository, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit(2020, {"old.py": 1})
    library.commit(2023, {"old.py": 2, "recent.py": 3})
    repository.commit(2021, {"a.py": 4})
    repository.git("fetch", library.folder, "main")
    repository.git(
        "merge", "-s", "ours", "--no-commit", "--allow-unrelated-histories", "FETCH_HEAD"
    )
    repository.git("read-tree", "--prefix=vendor/", "-u", "FETCH_HEAD")
    repository.commit(2024, {})
    old, new = old_and_new()
    assert old["vendor/old.py"] == source_text(1) and new == {"vendor/recent.py"}


def test_folders_files_and_odd_names(repository):
    odd = "src/:1 é\n*.py"
    repository.commit(2020, {"elsewhere/a.py": 1, "top.py": 2, odd: 3})
    Path("src/link.py").symlink_to("../top.py")
    repository.commit(2023, {"elsewhere/a.py": None, "src/a.py": 1, "src/b.py": 4, "c.py": 5})
    old, new = old_and_new("src")
    assert set(old) == {"src/a.py", odd} and new == {"src/b.py"}
    old, new = old_and_new(odd, "top.py", "c.py", "c.py")
    assert set(old) == {odd, "top.py"} and new == {"c.py"}


def test_a_shallow_clone_must_reach_the_cutoff(repository, tmp_path):
    for year in (2020, 2021, 2023):
        repository.commit(year, {f"f{year}.py": year})
    for depth in (1, 2):
        repository.git("clone", f"--depth={depth}", repository.folder.as_uri(), f"../depth{depth}")
    with pytest.raises(AftertasteError, match="--unshallow"):
        old_and_new(tmp_path / "depth1")
    old, new = old_and_new(tmp_path / "depth2")
    assert len(old) == 2 and [Path(name).name for name in new] == ["f2023.py"]


def test_input_outside_a_repository_is_refused_in_one_line(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    for folder in (tmp_path, repository.folder):
        with pytest.raises(
            AftertasteError, match=r"git can't read the history .*fatal.*--controls"
        ):
            old_and_new(folder)
    Path("tasks.jsonl").touch()
    with pytest.raises(AftertasteError, match="can't date the rows"):
        old_and_new("tasks.jsonl")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AftertasteError, match="needs git"):
        old_and_new()


def test_a_cutoff_date_means_the_end_of_that_day_in_utc():
    end_of_day = datetime(2022, 12, 31, 23, 59, 59, tzinfo=timezone.utc)
    assert end_of_day == CUTOFF == parse_cutoff(date(2022, 12, 31))
    assert end_of_day == parse_cutoff("2023-01-01T00:59:59+01:00") == parse_cutoff(end_of_day)
    with pytest.raises(AftertasteError, match="is not a date"):
        parse_cutoff("last year")


def test_an_audit_by_date(repository, model_folder):
    repository.commit(2020, {f"old{seed}.py": seed for seed in range(10)})
    with pytest.raises(AftertasteError, match=r"Too few controls: 0\..* 25 controls"):
        audit(".", "no model is loaded", cutoff="2022-12-31")
    with pytest.raises(AftertasteError, match="no suspects"):
        audit(".", "no model is loaded", cutoff="2019-12-31")
    repository.commit(2023, {f"new{seed}.py": seed for seed in range(10, 40)})
    Path("untracked.py").write_text("x = 1\n")
    with pytest.warns(Notice, match="Skipped 1 uncommitted file"):
        result = audit(".", model_folder, cutoff="2022-12-31")
    assert result.table["sample_id"].to_pylist() == [f"old{seed}.py" for seed in range(10)]
    assert result.summary["controls"]["given"] == 30


def test_flags_for_tables_get_a_note(repository):
    repository.commit(2020, {"a.py": 1})
    with (
        pytest.warns(Notice, match="Ignored --split: --cutoff reads"),
        pytest.warns(Notice, match="Ignored --control-language: there is no --controls"),
        pytest.raises(AftertasteError, match="Too few controls"),
    ):
        audit(".", "no model is loaded", cutoff="2022-12-31", split="test", control_language="Go")


@pytest.mark.parametrize("omitted", ["blob:none", "tree:0"])
def test_a_partial_clone_takes_a_few_fetches(repository, tmp_path, monkeypatch, omitted):
    repository.commit(2020, {f"a{n}.py": n for n in range(12)} | {"notes.txt": "first"})
    repository.git("branch", "side")
    for n in range(8):
        moved = {f"a{n}.py": None, f"src/b{n}.py": source_text(n) + "# more\n"}
        repository.commit(2023, moved | {f"new{n}.py": 100 + n})
    repository.commit(2023, {"notes.txt": "never compared with a new file"})
    unread = subprocess.check_output(["git", "rev-parse", "HEAD:notes.txt"], text=True).strip()
    repository.commit(2023, {"notes.txt": "last"})
    repository.git("switch", "side")
    repository.commit(2023, {"a8.py": 200})
    repository.commit(2023, {"a8.py": 201, "a9.py": 202})
    repository.git("switch", "main")
    repository.git("merge", "side")
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git("clone", f"--filter={omitted}", repository.folder.as_uri(), "../partial")
    expected = old_and_new()
    assert expected[0]["src/b3.py"] == source_text(3) and len(expected[1]) == 8

    monkeypatch.chdir(tmp_path / "partial")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    assert old_and_new() == expected
    assert 1 <= (tmp_path / "trace").read_text().count("built-in: git upload-pack") <= 3
    listing = ["git", "rev-list", "--objects", "--missing=print", "HEAD"]
    assert f"?{unread}" in subprocess.check_output(listing, text=True)


def test_a_partial_clone_without_its_remote_is_refused_in_a_line(repository, tmp_path):
    repository.commit(2020, {"a.py": 1})
    repository.commit(2023, {"a.py": 2})
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git("clone", "--filter=blob:none", repository.folder.as_uri(), "../partial")
    (repository.folder / ".git").rename(tmp_path / "moved")
    with pytest.raises(AftertasteError, match=r"^git can't read .*partial clone: connect.*$"):
        old_and_new(tmp_path / "partial")


def test_functions_added_to_old_files_are_controls_and_the_report_has_dates(
    repository, model_folder, tmp_path
):
    def module(seeds):
        return "\n".join(source_text(n, 5).replace("def ", f"def f{n}_") for n in seeds)

    for year, count in ((2019, 2), (2021, 4)):
        repository.commit(
            year, {f"m{n}.py": module(range(20 * n, 20 * n + 3)) for n in range(count)}
        )
    repository.commit(2024, {f"m{n}.py": module(range(20 * n, 20 * n + 10)) for n in range(4)})
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)
    for cutoff, suspects, controls, last in (("2022-12-31", 12, 28, 2024), (None, 40, 0, 2021)):
        options = {"cutoff": cutoff, "unit": "function"}
        summary = audit(repository.folder, model_folder, tmp_path / "out", **options).summary
        assert (summary["suspects"]["given"], summary["controls"]["given"]) == (suspects, controls)
        page = (tmp_path / "out" / "report.html").read_text()
        assert f"<b>repository</b> at commit {head[:12]}" in page and str(tmp_path) not in page
        chart = base64.b64decode(re.search(r'base64,([^"]+)" alt="Score against date', page)[1])
        svg = ElementTree.fromstring(chart)
        assert len(svg.findall(".//*[@id='PathCollection_1']//{*}use")) == 40
        assert {"2019-06-01", f"{last}-06-01"} <= {text.text for text in svg.findall(".//{*}text")}
