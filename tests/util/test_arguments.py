"""Public functions refuse a non-number for a numeric parameter, in one line."""

import inspect
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from aftertaste import AftertasteError
from aftertaste._util.arguments import check_number, check_numbers


@check_numbers
def example(name: str, level: float = 0.05, *rest, rows: int | None = None, **options):
    """An example."""
    return level, rows


@pytest.mark.parametrize(
    "value",
    [1, 0.5, True, 10**400, np.float32(0.5), np.int64(3), np.array(2.0), Fraction(1), Decimal(1)],
    ids=lambda value: type(value).__name__,
)
def test_numbers_of_any_type_pass_unchanged(value):
    level, rows = example("a", value, "extra", rows=value, other="text")
    assert level is value and rows is value


@pytest.mark.parametrize("value", ["0.05", np.str_("0.05"), b"1", None, [0.05], 1j])
def test_anything_else_is_refused_in_one_line(value):
    for call in (lambda: example("a", value), lambda: example("a", level=value)):
        with pytest.raises(AftertasteError, match="`level` must be a number") as caught:
            call()
        assert "\n" not in str(caught.value)


def test_the_error_gives_the_argument_the_value_and_the_remedy():
    with pytest.raises(AftertasteError, match=r"`rows` .* not '12' \(str\)\. Pass an int"):
        example("a", rows="12")


def test_none_passes_only_where_it_is_optional():
    assert example("a", rows=None) == (0.05, None)
    check_number("rows", None, optional=True)
    with pytest.raises(AftertasteError):
        check_number("rows", None)


def test_the_signature_and_pythons_own_errors_are_kept():
    assert list(inspect.signature(example).parameters)[:2] == ["name", "level"]
    assert (example.__name__, example.__doc__) == ("example", "An example.")
    with pytest.raises(TypeError, match=r"example\(\) missing"):
        example()
