"""Write the result files into the docs: python -m benchmarks.publish"""

import re
from importlib import import_module

from benchmarks import figures, tables
from benchmarks.places import HERE

DOCS = HERE.parent / "docs"
PAGES = (DOCS / "benchmarks.md", DOCS / "audit-method.md")
_MARKED = re.compile(r"(<!-- table: ([\w .]+) -->\n)(?:\|.*\n)*")


def _table(match):
    name, *arguments = match[2].split()
    module, function = name.split(".")
    rows = getattr(import_module(f"benchmarks.tables.{module}"), function)(*arguments)
    return match[1] + tables.markdown(rows)


def filled(page):
    """Each table follows a comment that names its module and function in `tables`."""
    return _MARKED.sub(_table, page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    figures.mark_power().savefig(DOCS / "mark-power.png", dpi=110)
