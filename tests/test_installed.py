"""The package as users get it, away from the checkout."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def pip(*arguments):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)


def repository_of_the_working_tree(folder):
    """A new repository of the files that git would commit, as they stand."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    # Adding them afresh applies .gitignore to the files that are tracked already, too.
    for step in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *step], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_scores_files(origin, model_folder, tmp_path):
    if origin == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (source,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{repository_of_the_working_tree(tmp_path / 'repository').as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    pip("install", source, "--target", site)
    home = site / "aftertaste"
    ours = [p for p in (ROOT / "src" / "aftertaste").rglob("[!.]*.*") if p.suffix != ".pyc"]
    assert [path for path in ours if not (site / path.relative_to(ROOT / "src")).exists()] == []

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)

    assert str(home) in run(sys.executable, "-c", "import aftertaste; print(aftertaste.__file__)")
    run(
        site / "bin" / "aftertaste",
        "score",
        home / "attacks",
        "--model",
        model_folder,
        "-o",
        "s.csv",
    )
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    assert len(rows) == len(list((home / "attacks").glob("*.py")))
    assert all(float(row["loss"]) < 0 for row in rows)
