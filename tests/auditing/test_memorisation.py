"""The memorisation test: its statistic on simulated models, and audits of a tiny trained one."""

import random
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from made_up import trace_of
from transformers import AutoModelForCausalLM, AutoTokenizer

from aftertaste import Dose, SourceFile, audit, plant
from aftertaste.auditing.evidence import memorised_files
from aftertaste.auditing.evidence.memorisation import discount_shared_lines
from aftertaste.auditing.evidence.verbatim import TokenEvidence
from aftertaste.auditing.inputs.boilerplate import boilerplate_lines
from aftertaste.tracing.models.encoding import Encoder

WORDS_PER_LINE = 5


def simulated(confidence, is_right, seed=0, character="w"):
    """Return the trace of a text of distinct tokens, five to a line, with these predictions."""
    count = len(is_right)
    ends = ["\n" if n % WORDS_PER_LINE == WORDS_PER_LINE - 1 else " " for n in range(count)]
    words = [f"{character}{seed}{n:05}{end}" for n, end in enumerate(ends)]
    trace = trace_of(-np.ones(count), top_log_prob=np.log(np.broadcast_to(confidence, count)))
    offsets = np.arange(count)[:, None] * len(words[0]) + [0, len(words[0])]
    return replace(trace, text="".join(words), offsets=offsets, top_ids=trace.ids * is_right)


@pytest.mark.parametrize(("low", "high", "character"), [(0.05, 0.8, "w"), (0.9, 1.0, "+")])
def test_a_calibrated_model_is_seldom_flagged_however_good_it_is(low, high, character):
    draw, p_values = np.random.default_rng(0), []
    for _ in range(300):
        confidence = draw.uniform(low, high, 400)
        trace = simulated(confidence, draw.random(400) < confidence, character=character)
        p_values.append(TokenEvidence.of(trace).p_value())
    assert np.mean(np.array(p_values) <= 0.05) <= 0.05 and min(p_values) < 1


def test_each_memorised_part_is_found_with_its_bounds():
    is_right = np.arange(1000) % 3 == 0
    is_right[198:301] = is_right[699:760] = True
    evidence = TokenEvidence.of(simulated(0.4, is_right))
    assert [passage[:2] for passage in evidence.passages(0.005)] == [(198, 301), (699, 760)]


def test_certainty_counts_on_new_words_but_not_on_what_the_file_repeats():
    certain = simulated(0.9999, np.ones(200, bool))
    assert TokenEvidence.of(certain).p_value() < 1e-6
    sequence = np.arange(201) % 10 + 1
    repeating = replace(simulated(0.5, np.ones(200, bool)), sequence=sequence, top_ids=sequence[1:])
    assert TokenEvidence.of(repeating).p_value() > 0.01


@pytest.mark.parametrize("opening", ["sphinx-quickstart", "Karma configuration"])
def test_a_known_template_never_counts(opening):
    trace = simulated(0.5, np.ones(200, bool))
    trace = replace(trace, text=opening + trace.text[len(opening) :])
    assert TokenEvidence.of(trace).p_value() == 1


def test_a_licence_never_counts_wherever_it_stands():
    trace = simulated(0.5, np.arange(300) >= 200)
    lines = trace.text.split("\n")
    assert TokenEvidence.of(trace).p_value() < 1e-6
    for number, word in ((41, "Copyright"), (48, "WARRANTY"), (56, "liable")):
        lines[number] = word + lines[number][len(word) :]
    assert TokenEvidence.of(replace(trace, text="\n".join(lines))).p_value() == 1
    assert not boilerplate_lines("x = 1\nlicense = get_license()\ny = 2").any()


def test_shared_lines_count_for_no_file_but_copies_keep_their_evidence():
    trace = simulated(0.5, np.arange(300) < 100)
    evidence = {"a": TokenEvidence.of(trace)}
    header = "\n".join(trace.text.split("\n")[:20])
    itself, copy = SourceFile("a", trace.text), SourceFile("b", f"# Vendored.\n{trace.text}")
    other = SourceFile("c", f"{header}\n{simulated(0.5, np.ones(200, bool), seed=1).text}")

    def p_value(*files, controls=()):
        return discount_shared_lines(evidence, [itself, *files], controls)["a"].p_value()

    assert p_value() == p_value(copy) < 1e-6
    assert p_value(other) == p_value(controls=[other]) == p_value(controls=[copy]) == 1


def function(seed):
    """A function with many different tokens, as real code has."""
    words = sorted(filter(re.compile("Ġ?[A-Za-z]+").fullmatch, tiny.tokenizer().get_vocab()))
    comment = ".".join(random.Random(seed).sample(words, 30)).replace("Ġ", " ")
    return f"{tiny.source_text(seed, 3)}    # {comment}\n    pass\n"


def module(seeds):
    return "\n".join(map(function, seeds))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A tiny model that knows two modules of five functions by heart."""
    folder = tmp_path_factory.mktemp("verbatim")
    base = tiny.saved(folder / "base", max_position_embeddings=1024, hidden_size=64)
    files = [SourceFile(f"m{n}.py", module(range(10 * n, 10 * n + 5)), "Python") for n in range(6)]
    labelled = [replace(file, label=number < 2) for number, file in enumerate(files)]
    dose = Dose(passes=45, learning_rate=1e-2, batch_size=2, warmup_steps=1)
    model = plant(
        labelled, base, folder / "planted", dose=dose, keep_labels=True, max_tokens=1024
    ).model
    return SimpleNamespace(model=model, known=files[:2], unseen=files[2:])


@pytest.mark.parametrize("options", [{}, {"unit": "file"}, {"language": "Haskell"}])
def test_one_file_is_enough_in_any_language(trained, options):
    result = audit(trained.known[:1], trained.model, **options)
    assert result.summary["headline"] == "Seen: the model has memorised this file."
    (row,) = result.files.to_pylist()
    assert row["verdict"] == "seen" and row["memorised_share"] > 0.9
    for row in result.table.to_pylist():
        assert (row["verdict"], row["memory"]) == ("seen", "verbatim") and row["q_value"] <= 0.05
    assert audit(trained.unseen[:1], trained.model, **options).summary["memorised"] == []


def test_a_file_that_was_cut_short_is_not_said_to_be_memorised_whole(trained):
    result = audit(trained.known[:1], trained.model, max_tokens=500)
    assert result.summary["headline"] == "Seen: the model has memorised passages of this file."
    assert result.files["status"].to_pylist() == ["truncated"]
    assert any("first 500 tokens of 1 file" in note for note in result.summary["notes"])


def test_a_part_is_reported_with_its_lines_and_flags_only_its_functions(trained, tmp_path):
    known = trained.known[0].content
    name = "<b>part</b>.py"
    files = [SourceFile(name, f"{known}\n{module(range(100, 104))}"), *trained.unseen]
    result = audit(files, trained.model, tmp_path)
    assert result.summary["headline"].endswith("memorised passages of 1 of these 5 files.")
    (found,) = result.summary["memorised"]
    ((first, last),) = found["lines"]
    assert first <= 2 and last == pytest.approx(known.count("\n"), abs=2)
    assert found["share"] == pytest.approx(5 / 9, abs=0.05)
    assert result.table["memory"].to_pylist()[:9] == ["verbatim"] * 5 + ["once"] * 4
    assert result.files["memorised_share"].to_pylist() == [found["share"], 0, 0, 0, 0]
    page = (tmp_path / "report.html").read_text()
    assert "What the model writes" in page and name not in page and "&lt;b&gt;part" in page


def test_the_example_is_what_greedy_decoding_writes(trained):
    text = trained.known[0].content
    edited = text[:-60] + "an edit = that(the_model, cannot_know)\n"
    tokenizer = AutoTokenizer.from_pretrained(trained.model)
    model = AutoModelForCausalLM.from_pretrained(trained.model)
    for content in (text, edited):
        (found,) = audit([SourceFile("a.py", content)], trained.model).summary["memorised"]
        example = found["example"]
        prompt = content[: example["prompt_characters"]]
        assert prompt.endswith(example["prompt_end"]) and example["tokens"] > 20
        assert content.startswith(prompt + example["text"] + example["file_next"])
        encoded = tokenizer(content)
        count = next(n for n in range(999) if tokenizer.decode(encoded["input_ids"][:n]) == prompt)
        steps = example["tokens"] + bool(example["model_next"])
        ids = torch.tensor([encoded["input_ids"][:count]])
        written = model.generate(ids, max_new_tokens=steps, do_sample=False)[0, count:]
        assert tokenizer.decode(written) == example["text"] + example["model_next"]


def test_the_example_keeps_indentation_that_the_tokenizer_trims_from_its_offsets():
    encoder, text = Encoder(tiny.tokenizer()), "a = parse\n    b = option\n    c = 1\n"
    encoded = encoder.encode(text, 100)
    ids, offsets = encoded.ids[1:], encoded.offsets[1:]
    pieces = [encoder.decode([token]) for token in ids]
    first, second = (index for index, piece in enumerate(pieces) if piece == "\n   ")
    is_right, ones = np.isin(np.arange(len(ids)), range(first + 1, second + 1)), np.ones(len(ids))
    evidence = TokenEvidence(text, offsets, ones, ids, ids, is_right, ones, is_right)
    passages = [(first + 1, second + 1, 1.0)]
    example = memorised_files._example(evidence, passages, SimpleNamespace(encoder=encoder))
    assert (example["prompt_end"], example["text"]) == ("a = parse\n   ", " b = option\n   ")
    assert example["file_next"] == example["model_next"] == pieces[second + 1]


def test_a_memorised_file_is_seen_beside_controls_that_cannot_test_it(trained):
    controls = [SourceFile(f"c{n}.py", function(200 + n)) for n in range(30)]
    suspects = [trained.known[0], SourceFile("short.py", function(300))]
    result = audit(suspects, trained.model, controls=controls, unit="file")
    assert result.table["verdict"].to_pylist() == ["seen", "no evidence"]
    assert result.summary["suspects"]["tested"] == 2 and result.summary["verdict"] == "seen"
