"""Classifying a text's characters with tree-sitter, for the competition's five languages."""

import functools
import logging
import re
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from aftertaste.syntax.lexing import lex
from aftertaste.syntax.spans import Kind, Spans, as_rows, coverage_mask

if TYPE_CHECKING:
    from tree_sitter import Language, Node

LANGUAGES = ("go", "java", "python", "ruby", "rust")

# The grammars' named nodes that count as one lexeme. Keywords proper are anonymous nodes.
_NODES = {
    Kind.COMMENT: "comment line_comment block_comment shebang",
    Kind.STRING: """string string_literal interpreted_string_literal raw_string_literal rune_literal
        char_literal character_literal character heredoc_beginning heredoc_body bare_string
        bare_symbol delimited_symbol regex subshell uninterpreted string_start string_content
        string_end""",
    Kind.NUMBER: """integer float complex rational int_literal integer_literal float_literal
        imaginary_literal binary_integer_literal octal_integer_literal decimal_integer_literal
        hex_integer_literal decimal_floating_point_literal hex_floating_point_literal""",
    Kind.IDENTIFIER: """identifier type_identifier field_identifier shorthand_field_identifier
        package_identifier blank_identifier label_name metavariable constant instance_variable
        class_variable global_variable simple_symbol hash_key_symbol""",
    Kind.KEYWORD: """true false nil none null_literal iota self this super crate boolean_type
        void_type primitive_type mutable_specifier file line encoding""",
}
_INTERPOLATIONS = ("interpolation", "string_interpolation")

# Text that must not reach the parser. The Python and Ruby scanners overrun a fixed buffer on about
# 500 levels of indentation or on long heredoc tags; Java's is quadratic in unclosed generics.
_UNSAFE_INPUT = {
    "python": re.compile(r"\n(?:[ \t\f]{250}|[ \f]*(?:\t[ \f]*){31})"),
    "ruby": re.compile(r"""<<[~-]?(?:\w{200}|'[^'\n]{200}|"[^"\n]{200}|`[^`\n]{200})"""),
    "java": re.compile(r"<(?:[^<>;]{1,40}<){100}"),
}
_CHUNK = 1024
_MAX_READS_PER_CHUNK = 100

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Grammar:
    """A loaded tree-sitter language."""

    language: "Language"
    kinds: dict[int, int]
    """The kind of each node id that has one."""


def has_parser(language: str | None) -> bool:
    """Return whether a tree-sitter parser is available for a language. If not, a lexer is used."""
    return _load_grammar((language or "").lower()) is not None


@functools.lru_cache(maxsize=64)
def _load_grammar(name: str) -> _Grammar | None:
    """Load the grammar for a lower-case language name, or return None if it is unavailable."""
    if name not in LANGUAGES:
        return None
    try:
        tree_sitter = import_module("tree_sitter")
        language = tree_sitter.Language(import_module(f"tree_sitter_{name}").language())
        tree_sitter.Parser(language)
    except (ImportError, OSError, ValueError, TypeError, AttributeError) as error:
        # The package is missing, built for another platform, or incompatible with the grammar.
        log.info("No tree-sitter parser for %s, so the lexer is used: %s", name, error)
        return None
    named = {node: int(kind) for kind, nodes in _NODES.items() for node in nodes.split()}
    kinds = {}
    for number in filter(language.node_kind_is_visible, range(language.node_kind_count)):
        node = language.node_kind_for_id(number)
        if language.node_kind_is_named(number):
            if node in named:
                kinds[number] = named[node]
        elif node.strip("@!?").replace("-", "").replace("_", "").isalnum():
            kinds[number] = int(Kind.KEYWORD)
    return _Grammar(language, kinds)


def find_spans(text: str, language: str) -> Spans:
    """Classify the text with the language's parser, falling back to the lexer."""
    grammar, root = _load_grammar(language), syntax_tree(text, language)
    if grammar is None or root is None:
        return lex(text, language)
    spans = _spans_from_tree(root, grammar, text.encode("utf-8", "replace"), text)
    return _recover_from_errors(spans, lex(text, language), text) if root.has_error else spans


def syntax_tree(text: str, language: str) -> "Node | None":
    """Return the root of the syntax tree, or None if there is no parser or parsing is unsafe.

    The parser is also stopped if it backtracks too much. Thousands of unclosed comments, for
    example, would take quadratic time. The limit counts its input callbacks and not seconds, so
    that every machine gives the same result.
    """
    grammar = _load_grammar(language)
    if grammar is None or (language in _UNSAFE_INPUT and _UNSAFE_INPUT[language].search(text)):
        return None
    # A lone surrogate becomes one "?", so character offsets don't change.
    source = text.encode("utf-8", "replace")
    reads_left = _MAX_READS_PER_CHUNK * (len(source) // _CHUNK + 10)

    def read(start: int, _: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[start : start + _CHUNK] if reads_left > 0 else b""

    # A parser can't be shared between threads, and is cheap to create.
    tree = import_module("tree_sitter").Parser(grammar.language).parse(read)
    return tree.root_node if reads_left > 0 else None


def _spans_from_tree(root: "Node", grammar: _Grammar, source: bytes, text: str) -> Spans:
    """Collect the tree's spans, and convert their byte offsets to character offsets."""
    lexemes, literals = _collect_ranges(root, grammar.kinds, source)
    if len(source) != len(text):
        leading = (np.frombuffer(source, np.uint8) & 0xC0) != 0x80
        character_at = np.concatenate([[0], np.cumsum(leading)])
        lexemes[:, :2], literals = character_at[lexemes[:, :2]], character_at[literals]
    return Spans(lexemes[lexemes[:, 0] < lexemes[:, 1]], literals)


def _collect_ranges(
    root: "Node", kinds: dict[int, int], source: bytes
) -> tuple[np.ndarray, np.ndarray]:
    """Return the byte ranges of lexemes and of string literals, using a cursor, not recursion."""
    lexemes: list[int] = []
    literals: list[int] = []
    string, comment = int(Kind.STRING), int(Kind.COMMENT)
    pending = [root]
    while pending:
        cursor = pending.pop().walk()
        down, across, up = cursor.goto_first_child, cursor.goto_next_sibling, cursor.goto_parent
        more = True
        while more:
            node = cursor.node
            assert node is not None
            kind = kinds.get(node.kind_id)
            if kind is not None:
                start, end = node.byte_range
                if kind == string:
                    literals += start, end
                    for child in node.named_children:
                        if child.type in _INTERPOLATIONS:
                            lexemes += start, child.start_byte, kind
                            start = child.end_byte
                            pending.append(child)
                elif kind == comment:
                    # Grammars differ on whether a comment holds its line's end.
                    while end > start and source[end - 1] in b"\r\n":
                        end -= 1
                lexemes += start, end, kind
            elif down():
                continue
            while more and not across():
                more = up()
    return as_rows(lexemes, 3), as_rows(literals, 2)


def _recover_from_errors(parsed: Spans, lexed: Spans, text: str) -> Spans:
    """Fill the gaps in a parse that has errors with the lexer's spans.

    Tree-sitter's error recovery skips some text, and treats an unclosed string or comment as code.
    """
    length = len(text)
    starts, ends, kinds = lexed.lexemes.T
    found = parsed.kinds(length)
    taken = np.concatenate([[0], np.cumsum(found > 0)])
    needed = taken[ends] == taken[starts]
    lexemes, literals = parsed.lexemes, parsed.literals
    if len(kinds) and kinds[-1] >= Kind.STRING and ends[-1] >= length - 1:
        opening = starts[-1]
        # The lexer found an unclosed string or comment. Trust it, unless the parser places its
        # opening delimiter inside another one.
        if not coverage_mask(lexemes[lexemes[:, 2] >= Kind.STRING, :2] + (1, 0), length)[opening]:
            needed[-1] = True
            lexemes = lexemes[lexemes[:, 1] <= opening]
            literals = literals[literals[:, 1] <= opening]
    added = lexed.lexemes[needed]
    return Spans(
        np.concatenate([lexemes, added]),
        np.concatenate([literals, added[added[:, 2] == Kind.STRING, :2]]),
    )
