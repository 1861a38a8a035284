"""The terminal table printer."""

from aftertaste.cli.printing import print_table
from aftertaste.render import TextTable


def test_users_text_is_printed_as_text(capsys):
    text = "[red]a[/]:smile:\x1b[2J\n"
    print_table(TextTable(text, [text, "n"], [[text, "1"]], [text]))
    printed = capsys.readouterr().out
    assert printed.count(r"[red]a[/]:smile:\x1b[2J\n") == 4
    assert "\x1b" not in printed


def test_a_long_name_wraps_and_no_number_is_cut_off(capsys):
    numbers = [f"0.{column}23456789" for column in range(12)]
    print_table(TextTable("", ["name", *"ABCDEFGHIJKL"], [["x" * 200, *numbers]]))
    printed = capsys.readouterr().out
    assert printed.count("x") == 200
    assert any(line.split()[1:] == numbers for line in printed.splitlines())


def test_text_is_aligned_left_and_numbers_right(capsys):
    rows = [["a", "seen", "1"], ["b", "no evidence", "1,000"]]
    print_table(TextTable("Models", ["Model", "Verdict", "Rows"], rows, text_columns=2))
    title, _, _, first, second = capsys.readouterr().out.splitlines()
    assert title == "Models"
    assert first.index("seen") == second.index("no evidence")
    assert len(first.rstrip()) == len(second.rstrip())
