"""CI doesn't run the benchmarks, so at least a renamed function has to show."""

import pkgutil
from importlib import import_module

import pytest

import benchmarks


@pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
)
def test_each_benchmark_imports(name):
    assert import_module(f"benchmarks.{name}").__doc__
