"""Folders and tables to `SourceFile`s, and tables of results to and from disk."""

from aftertaste.corpus.decoding import MAX_FILE_BYTES, decode_source
from aftertaste.corpus.languages import canonical_language, language_of
from aftertaste.corpus.layout import splits
from aftertaste.corpus.reading import Corpus, Inputs, read, read_labels
from aftertaste.corpus.results import paths_of, protect_inputs
from aftertaste.corpus.scores import NOT_SCORES, read_scores
from aftertaste.corpus.source import ReadSettings, SourceFile
from aftertaste.corpus.writing import check_table_path, write_table

__all__ = [
    "MAX_FILE_BYTES",
    "NOT_SCORES",
    "Corpus",
    "Inputs",
    "ReadSettings",
    "SourceFile",
    "canonical_language",
    "check_table_path",
    "decode_source",
    "language_of",
    "paths_of",
    "protect_inputs",
    "read",
    "read_labels",
    "read_scores",
    "splits",
    "write_table",
]
