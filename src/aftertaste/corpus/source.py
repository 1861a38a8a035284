"""The one record that every input becomes, and the settings for reading it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SourceFile:
    sample_id: str
    content: str
    language: str | None = None
    """A name such as "Go" or "C++"; None when it isn't known."""
    label: bool | None = None
    """True for a member, False for a non-member, None when it isn't known."""
    problem: str | None = None
    """Why the file can't be scored, such as "empty" or "binary". It becomes the row's status."""


@dataclass(frozen=True)
class ReadSettings:
    split: str | None = None
    """The split of a data set, such as "train" or "validation"."""
    text_columns: Sequence[str] | None = None
    """The table's text column. Several are joined in order, with nothing between them."""
    id_column: str | None = None
    label_column: str | None = None
    language: str | None = None
    """The language of every file, in place of what extensions and columns say."""
    keep_bad_rows: bool = False
    """For the entry, where nobody can mend a table: every row keeps its place and its id as
    written, even a repeated or empty one. A bad label is None, and a row that can't be parsed has
    a `problem`. It is no option of the public functions."""
