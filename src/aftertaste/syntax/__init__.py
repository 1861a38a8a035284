"""The syntax class of each token (comment, string, identifier, ...) and its SERSEM weight."""

from aftertaste.syntax.marking import mark_tokens
from aftertaste.syntax.parsing import has_parser
from aftertaste.syntax.spans import Kind

__all__ = ["Kind", "has_parser", "mark_tokens"]
