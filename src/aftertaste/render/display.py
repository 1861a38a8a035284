"""Showing results in terminals, notebooks and papers. Users' text stays text in each of them."""

import base64
import html
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aftertaste._util.errors import AftertasteError

if TYPE_CHECKING:
    import pandas
    import pyarrow
    from matplotlib.figure import Figure

_HEAD_ROWS, _HEAD_COLUMNS, _LONGEST_CELL = 10, 16, 44
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~$&#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_SPELLINGS = {
    **{symbol: "\\" + symbol for symbol in "#$%&_{}"},
    # These would form ligatures, or be read as arguments of the previous row's line break.
    **{symbol: "{" + symbol + "}" for symbol in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "–": r"\textendash{}",
}


def printable(text: object) -> str:
    r"""The text on one line, with escape codes and other invisible characters spelt out: `\x1b`."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def counted(number: Any, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are formatted but not yet escaped."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    footnotes: Sequence[str] = ()
    text_columns: int = 1
    """How many of the first columns are aligned left. The rest hold numbers."""

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            tagged = (
                f'<{tag} style="text-align:{side}">{_html(cell)}</{tag}>'
                for cell, side in zip(cells, self._per_column("left", "right"), strict=True)
            )
            return f"<tr>{''.join(tagged)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        return (
            f'<table><caption style="caption-side:top;text-align:left"><b>{_html(self.title)}</b>'
            f"</caption><thead>{row('th', self.headings)}</thead><tbody>{body}</tbody></table>"
            + "".join(map(html_note, self.footnotes))
        )

    def markdown(self) -> str:
        head, *body = (
            f"| {' | '.join(map(_markdown, cells))} |" for cells in (self.headings, *self.rows)
        )
        grid = "\n".join([head, f"|{'|'.join(self._per_column(':--', '--:'))}|", *body])
        return "\n\n".join([_markdown(self.title), grid, *map(_markdown, self.footnotes)]) + "\n"

    def latex(self) -> str:
        """A `tabular` that needs no package. It has the rules of booktabs if that is loaded."""
        names = self.text_columns
        typeset = ([*row[:names], *map(_with_true_dashes, row[names:])] for row in self.rows)
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (self.headings, *typeset))
        across = rf"\multicolumn{{{len(self.headings)}}}{{l}}"
        lines = [
            "".join(rf"\providecommand{{\{at}rule}}{{\hline}}" for at in ("top", "mid", "bottom"))
            + "%",
            rf"\begin{{tabular}}{{{''.join(self._per_column('l', 'r'))}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            *(rf"{across}{{\footnotesize {_latex(n)}}} \\" for n in (self.title, *self.footnotes)),
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"

    def _per_column(self, text: str, number: str) -> list[str]:
        return [text] * self.text_columns + [number] * (len(self.headings) - self.text_columns)


def head_table(title: str, table: "pyarrow.Table") -> TextTable:
    """The first rows and columns, with text before numbers, and a note of what is left out."""
    names = table.column_names[:_HEAD_COLUMNS]
    texts = [name for name in names if table[name].type == "string"]
    names = texts + [name for name in names if name not in texts]
    rows = [[_cell(row[name]) for name in names] for row in table.slice(0, _HEAD_ROWS).to_pylist()]
    sizes = (len(rows), len(table), "rows"), (len(names), table.num_columns, "columns")
    cut = " and ".join(f"{shown} of {of:,} {noun}" for shown, of, noun in sizes if shown < of)
    notes = [f"The first {cut}. to_pandas() has all."] if cut else []
    return TextTable(title, names, rows, notes, len(texts))


def html_text(text: str, tag: str = "p") -> str:
    return f"<{tag}>{_html(text)}</{tag}>"


def html_note(text: str) -> str:
    return f"<p><small>{_html(text)}</small></p>"


def html_figure(figure: "Figure", description: str) -> str:
    """The figure as an embedded PNG, so that a saved notebook needs no other file."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return f'<img src="{source}" alt="{_html(description)}" style="max-width:100%"/>'


def html_output(*parts: str) -> str:
    """HTML fragments as one notebook output, in which a `$` doesn't start a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def data_frame(columns: "pyarrow.Table | Mapping[str, Any]") -> "pandas.DataFrame":
    """A table, or a mapping of columns, as a DataFrame. pandas is an optional dependency."""
    try:
        import pandas
    except ImportError as error:
        raise AftertasteError("to_pandas() needs pandas. Run `pip install pandas`.") from error
    return pandas.DataFrame(columns) if isinstance(columns, Mapping) else columns.to_pandas()


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    # Paths differ at their ends.
    return text if len(text) <= _LONGEST_CELL else f"…{text[1 - _LONGEST_CELL :]}"


def _html(text: str) -> str:
    return html.escape(printable(text))


def _markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))


def _with_true_dashes(numbers: str) -> str:
    """An en dash in a range of numbers, and a minus sign before a negative one."""
    return re.sub(r"-(?=\d)", "−", re.sub(r"(?<=\d)-(?=\d)", "–", numbers))


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, printable(text))))


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack, so those are given as code points."""
    in_font = character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
    if character in _LATEX_SPELLINGS or in_font:
        return _LATEX_SPELLINGS.get(character, character)
    return f"{{[U+{ord(character):04X}]}}"
