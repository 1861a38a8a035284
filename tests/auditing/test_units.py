import zipfile
from dataclasses import replace

import pytest
from tiny import source_text

from aftertaste import AftertasteError, Notice, SourceFile, audit
from aftertaste.auditing.inputs.units import Functions, Unit, is_later_release


def module(seeds):
    """Return a module with a differently named function for each seed."""
    return "\n".join(source_text(seed, 5).replace("def ", f"def f{seed}_") for seed in seeds)


def files_of(modules):
    return [Unit(name, module(seeds), "Python", file=name) for name, seeds in modules.items()]


OLD = {f"pkg/m{n}.py": range(10 * n, 10 * n + 3) for n in range(6)}
LATER = {name: range(seeds.start, seeds.stop + 5) for name, seeds in OLD.items()}


def test_ids_are_distinct_and_files_without_a_parser_stay_whole():
    twice = source_text(1) + source_text(1)
    files = [
        Unit("a.py", twice + "def short(): pass\n", "Python", file="a.py"),
        Unit("b.c", "x", "C", file="b.c"),
    ]
    first, second, whole = Functions(files)
    assert first.sample_id.endswith("@1") and second.sample_id.endswith("@11") and whole == files[1]
    assert first.file == second.file == "a.py" and first.function == second.function


def test_a_release_is_known_by_its_text_and_not_by_names_alone():
    strangers = {name: range(seeds.start + 500, seeds.stop + 500) for name, seeds in OLD.items()}
    assert is_later_release(files_of(OLD), files_of(LATER))
    assert not is_later_release(files_of(OLD), files_of(strangers))
    assert not is_later_release(files_of(OLD), files_of(OLD))


def test_two_releases_work_like_a_cutoff(model_folder, tmp_path):
    for name, modules in (("pkg-1.whl", OLD), ("pkg-2.whl", LATER)):
        with zipfile.ZipFile(tmp_path / name, "w") as wheel:
            for file in files_of(modules):
                wheel.writestr(file.sample_id, file.content)
            if modules is LATER:
                wheel.writestr("pkg/renamed.py", module([0]).replace("def f0", "def other"))
    old, later = tmp_path / "pkg-1.whl", tmp_path / "pkg-2.whl"
    with pytest.warns(Notice) as caught:
        summary = audit(old, model_folder, tmp_path / "out", controls=later).summary
    assert "another release" in str(caught[0].message) and "too few as files" in str(
        caught[1].message
    )
    assert (summary["unit"], summary["suspects"]["tested"]) == ("function", 18)
    assert summary["controls"]["left_out"] == {"near-duplicate of a suspect": 1}
    assert summary["controls"]["given"] == 31
    page = (tmp_path / "out" / "report.html").read_text()
    assert summary["subjects"][0]["sha256"][:12] in page and '"pkg-1.whl/pkg/m0.py::f0_' in page
    assert str(tmp_path.parent) not in page
    with pytest.warns(Notice), pytest.raises(AftertasteError, match=r"Too few controls: 1\b"):
        audit(old, model_folder, controls=later, unit="file")
    with pytest.raises(AftertasteError, match="--unit is 'line'"):
        audit(old, model_folder, unit="line")


def test_units_that_are_already_functions_keep_their_ids_and_files(planted):
    functions = enumerate(Functions(map(Unit.from_file, planted.members)))
    units = [replace(unit, sample_id=f"f{n}", file=f"{n % 10}.py") for n, unit in functions]
    result = audit(units, planted.model, controls=planted.controls, unit="function")
    assert result.table["sample_id"].to_pylist() == [unit.sample_id for unit in units]
    assert result.summary["share_seen_at_least"] == result.summary["seen_at_least"] / 10 > 0


def test_the_bound_says_among_which_functions_it_counts(planted):
    texts = [file.content for file in planted.members]
    paired = [SourceFile(f"{n}.py", texts[n] + texts[n + 10], "Python") for n in range(10)]
    summary = audit(paired, planted.model, controls=planted.controls, unit="function").summary
    least = summary["seen_at_least"]
    assert summary["share_seen_at_least"] == least / 10 > 0
    sentence = f"at least {least} of 10 functions, drawn one from each file."
    assert any(line.endswith(sentence) for line in summary["explanation"])
