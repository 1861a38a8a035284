import pyarrow as pa
import pytest

from aftertaste.commands.score.table import _array


@pytest.mark.parametrize(
    "values",
    [["a", "", None, "变量\0"], [1.5, None, -0.0], [2**40, 0, None], [True, False, False, True]],
)
def test_a_column_is_the_one_that_arrow_would_make(values):
    expected = pa.array(values * 3)
    found = _array(values * 3, expected.type)
    found.validate(full=True)
    assert found.equals(expected)
