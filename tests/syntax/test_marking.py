import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aftertaste.syntax import Kind, has_parser, mark_tokens, parsing

LANGUAGES = ["Go", "Java", "Python", "Ruby", "Rust"]


@pytest.fixture
def no_parser(monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    parsing._load_grammar.cache_clear()
    yield
    parsing._load_grammar.cache_clear()


@pytest.fixture(params=["parser", "lexer"])
def parser_or_lexer(request):
    if request.param == "lexer":
        request.getfixturevalue("no_parser")


def each_character(text):
    return np.arange(len(text))[:, None] + [0, 1]


def mark(language, text, token):
    """The kind and weight of a token that spans the last occurrence of `token`."""
    start = text.rindex(token)
    kinds, weights = mark_tokens(text, language, np.array([[start, start + len(token)]]))
    return Kind(kinds[0]), round(float(weights[0]), 1)


@pytest.mark.parametrize(
    ("language", "text", "token", "kind"),
    [
        ("Go", 'var s = "// not a comment"\n', "not", Kind.STRING),
        ("Go", "var s = `a\n/* raw */`\n", "raw", Kind.STRING),
        ("Go", "var c = '\"' // note\n", "note", Kind.COMMENT),
        ("Go", "func f() { return nil }\n", " nil", Kind.KEYWORD),
        ("Java", 'class A { String s = """\n // block\n"""; }', "block", Kind.STRING),
        ("Java", "class A { int n = 0x1F; }", "1F", Kind.NUMBER),
        ("Java", "/** a\n   b */ class A {}", "\n  ", Kind.COMMENT),
        ("Python", 'def f():\n    """Say # hello."""\n', "hello", Kind.STRING),
        ("Python", "x = a // size\n", "size", Kind.IDENTIFIER),
        ("Python", "x = a + b\n", " +", Kind.OTHER),
        ("Python", "x = 1 # note\r\ny = 2\r\n", "\r\ny", Kind.IDENTIFIER),
        ("Python", "x = 1 # note\r\n", "\r", Kind.WHITESPACE),
        ("Python", 's = "é ⭢ 中 😀"; t = 1 #c\n', "#", Kind.COMMENT),
        ("Python", 's = "é ⭢ 中 😀"; t = 1 #c\n', "1", Kind.NUMBER),
        ("Python", 's = "\ud800"; t = 1\n', "1", Kind.NUMBER),
        ("Python", 'x = 1\n"""Never closed.\nif ready:\n    go()\n', "ready", Kind.STRING),
        ("Ruby", "s = <<~TEXT\n  # if here\nTEXT\nputs s\n", "if", Kind.STRING),
        ("Ruby", "s = <<~TEXT\n  # if here\nTEXT\nputs s\n", "puts", Kind.IDENTIFIER),
        ("Ruby", "=begin\nnote\n=end\n", "note", Kind.COMMENT),
        ("Rust", 'const S: &str = r#"a " // raw"#;', "raw", Kind.STRING),
        ("Rust", "fn f<'a>(name: &'a str) {}", "name", Kind.IDENTIFIER),
        ("Rust", "/// Note.\n", "\n", Kind.WHITESPACE),
        ("rust", "fn f() {}\n/* never closed, fn g() {}", "fn", Kind.COMMENT),
        ("SQL", "SELECT 1 -- note", "note", Kind.COMMENT),
        (None, "#include <stdio.h>\n", "stdio", Kind.IDENTIFIER),
        (None, 'x = "a" # note\n', "note", Kind.COMMENT),
    ],
)
def test_kinds(parser_or_lexer, language, text, token, kind):
    assert mark(language, text, token)[0] == kind


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("Python", 'x = f"this is long, {name} after"\n'),
        ("Ruby", 'x = "this is long, #{name} after"\n'),
        ("Ruby", "x = <<A\nthis is long, #{name} after\nA\n"),
    ],
)
def test_interpolated_code_is_code(language, text):
    assert mark(language, text, "name") == (Kind.IDENTIFIER, 1)
    assert mark(language, text, "after") == (Kind.STRING, 5)


@pytest.mark.parametrize(
    ("text", "token", "weight"),
    [
        ("return x", "return", 0.1),
        ("row = 1", "row", 0.1),
        ("x.rows = 1", ".ro", 1),
        ("x.rows = 1", "ws", 0.1),
        ("first_name = 1", "name", 0.1),
        ("family_name = 1", "name", 3),
        ("HTTPServerName = 1", "Name", 3),
        ('x = "1234567890123"', "123", 0.1),
        ('x = "12345678901234"', "123", 5),
        ("x = 1 # a", "1 #", 10),
        ("benutzer_name = 1", "name", 10),
        ("benutzer_first_name = 1", "name", 3),
        ("名前 = 1", "前", 10),
        ('x = "fixme"', "fix", 10),
        ('x = "Note to self"', "self", 10),
        ("x.toDouble()", "Do", 0.1),
        ('x = "shack"', "hack", 0.1),
        ("x = 12  + 3456", "1", 5),
        ("x = 123  + 3456", "1", 0.1),
        ("x = 12  + 3456", "+", 5),
        ("x = 12  + 3456", "3", 0.1),
        ("x = 12  # two spaces are right here", "12", 0.1),
        ('x = "a  b"', "a", 0.1),
        ("if x:\n \treturn", " \t", 5),
        ("if x:\n    return", "    ", 0.1),
        ("f(1,2)", ",", 5),
        ("x = 1 \n", "1", 5),
        ("x = 1\r\n", "1", 0.1),
        ("x = 1" + " + 1" * 19 + "7\n", "7", 5),
    ],
)
def test_weights(parser_or_lexer, text, token, weight):
    assert mark("Python", text, token)[1] == weight


def test_empty_spans():
    kinds, weights = mark_tokens("# a\nx =   1", "Python", np.array([[0, 0], [9, 9], [0, 0]]))
    assert kinds.tolist() == [Kind.OTHER, Kind.WHITESPACE, Kind.OTHER]
    assert weights[0] == weights[2] == np.float32(0.1)
    assert [len(part) for part in mark_tokens("", None, np.zeros((0, 2), int))] == [0, 0]


def test_has_parser():
    assert all(map(has_parser, LANGUAGES))
    assert not has_parser("COBOL")
    assert not has_parser(None)


def test_no_parser_without_tree_sitter(no_parser):
    assert not has_parser("Go")


def test_text_far_past_the_last_token_is_not_parsed():
    # Indentation this deep makes the lexer replace the parser, and it sees no code in an f-string.
    start, too_deep = 'x = f"{name}"\n', "\n" + " " * 300 + "y"
    assert mark("Python", start + too_deep, "name")[0] == Kind.STRING
    assert mark("Python", start + "\n" * 2000 + too_deep, "name")[0] == Kind.IDENTIFIER


def test_a_string_that_closes_far_past_the_last_token_is_a_string():
    kinds, _ = mark_tokens('"""' + "if x\n" * 1_000_000 + '"""', "Python", np.array([[3, 5]]))
    assert kinds[0] == Kind.STRING


@pytest.mark.parametrize(
    ("language", "text"),
    [
        *[pytest.param(name, "(" * 20_000 + ")" * 20_000, id=name) for name in LANGUAGES],
        pytest.param("Python", "x = 1; " * 5000, id="one line"),
        pytest.param(
            "Python",
            "".join(" " * n + "if x:\n" for n in range(600)) + " " * 600 + "'a'",
            id="indentation",
        ),
        pytest.param("Python", "if x:\n  y\n" + "  # a\n" * 8000, id="comments"),
        pytest.param("Go", "/* " * 20_000 + "*/", id="comment openers"),
        pytest.param("Java", "a<" * 20_000, id="generics"),
        pytest.param("Ruby", f"x = <<{'A' * 2000}\n{'A' * 2000}", id="heredoc tag"),
    ],
)
def test_extreme_text(language, text):
    assert mark(language, text + '\n"last"\n', "last")[0] == Kind.STRING


def test_threads_agree():
    text = "def benutzer(x):\n    return f'{x} and more'  # done\n" * 20
    marks = lambda _: np.array(mark_tokens(text, "Python", each_character(text)))  # noqa: E731
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(found, marks(0)) for found in pool.map(marks, range(8)))


FRAGMENTS = [
    *"\"'`#{}()<>\\\t\n\r\0 =,é中😀\ud800",
    *['"""', "//", "/*", "*/", "#{", "<<A", "\nA\n", 'r#"', 'f"', "if ", "end", "fn ", "1.5"],
    *["name", "benutzer", "longer_name", "TODO", "  "],
]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=40).map("".join)
languages = st.sampled_from([*LANGUAGES, "C", None])


@given(texts, languages, st.data())
def test_tokens_follow_from_their_characters(text, language, data):
    kinds, weights = mark_tokens(text, language, each_character(text))
    for character, kind in zip(text, kinds, strict=True):
        assert kind != Kind.WHITESPACE or character.isspace()
        assert kind in (Kind.WHITESPACE, Kind.STRING, Kind.COMMENT) or not character.isspace()
    assert np.isin(weights, np.float32([0.1, 1, 3, 5, 10])).all()
    assert (weights[kinds == Kind.COMMENT] == 10).all()

    place = st.integers(0, len(text) - 1)
    spans = [(min(p), max(p) + 1) for p in data.draw(st.lists(st.tuples(place, place), min_size=1))]
    token_kinds, token_weights = mark_tokens(text, language, np.array(spans))
    assert (token_kinds.dtype, token_weights.dtype) == (np.uint8, np.float32)
    for (start, end), kind, weight in zip(spans, token_kinds, token_weights, strict=True):
        assert kind == next((k for k in kinds[start:end] if k != Kind.WHITESPACE), Kind.WHITESPACE)
        assert weight == weights[start:end].max()


@given(st.text("aé⭢中😀 ", max_size=20), st.sampled_from(LANGUAGES))
def test_multibyte_text_shifts_nothing(inside, language):
    comment = "# note" if language in ("Python", "Ruby") else "// note"
    text = f'x = "{inside}"; {comment}\n'
    kinds, _ = mark_tokens(text, language, each_character(text))
    assert "".join(np.array(list(text))[kinds == Kind.COMMENT]) == comment
    assert "".join(np.array(list(text))[kinds == Kind.STRING]) == f'"{inside}"'
