import pytest

from aftertaste.entry.sample import read_sample


@pytest.mark.parametrize("name", ["sample_id", "key"])
@pytest.mark.parametrize("text", ["{},p\nb,0.5\na,0.5\n", "p,{}\n0.5,b\n0.5,a\n"])
def test_the_id_column_may_come_first_or_last(tmp_path, name, text):
    (tmp_path / "sample.csv").write_text(text.format(name))
    sample = read_sample(tmp_path / "sample.csv")
    assert (sample.columns, sample.ids) == ((name, "p"), ["b", "a"])
