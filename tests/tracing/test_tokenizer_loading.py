"""The ids are those that tokenizer.json gives, whichever class `transformers` would pick."""

import json

import pytest
import tiny
from tokenizers import Tokenizer, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, GPT2Tokenizer

from aftertaste import Notice, SourceFile, trace
from aftertaste.tracing import session
from aftertaste.tracing.models import tokenizer_loading
from aftertaste.tracing.models.encoding import Encoder
from aftertaste.tracing.options import PassSettings

TEXT = "x = [\n    1,\n    250,\n]\nTOTAL = count(125)\n"
BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False)
DIGITS = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), BYTES])
BOS = processors.TemplateProcessing(single=f"{tiny.END} $A", special_tokens=[(tiny.END, 0)])


def save_with_tokenizer(folder, kind="GPT2Tokenizer", stated=(), family="starcoder2", **parts):
    """Save a model whose files name the class `kind`, and return its tokenizer.json's ids."""
    tiny.saved(folder, family)
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for name, part in parts.items():
        setattr(backend, name, part)
    backend.save(str(folder / "tokenizer.json"))
    special = dict.fromkeys(["bos_token", "eos_token", "unk_token", "pad_token"], tiny.END)
    config = {"tokenizer_class": kind} | special | dict(stated)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return backend.encode(TEXT).ids


def ids(model, **options):
    (result,) = trace([SourceFile("a", TEXT)], model, **options)
    return result.trace.sequence.tolist()


@pytest.mark.parametrize(
    ("kind", "family", "parts"),
    [
        ("GPT2Tokenizer", "starcoder2", {"pre_tokenizer": DIGITS}),
        ("GPT2Tokenizer", "gpt2", {"normalizer": normalizers.Lowercase()}),
        ("LlamaTokenizerFast", "llama", {}),
        ("GPTNeoXTokenizer", "gpt_neox", {"normalizer": normalizers.NFC(), "post_processor": BOS}),
    ],
)
def test_the_file_decides_the_ids_also_once_it_is_saved_again(tmp_path, kind, family, parts):
    expected = save_with_tokenizer(tmp_path / "m", kind, family=family, **parts)
    assert ids(tmp_path / "m") == expected
    tokenizer_loading.load_tokenizer(tmp_path / "m", PassSettings()).save_pretrained(tmp_path / "t")
    assert ids(tiny.model(), tokenizer=tmp_path / "t") == expected


@pytest.mark.parametrize("parts", [{}, {"pre_tokenizer": DIGITS}, {"post_processor": BOS}])
def test_add_bos_token_gives_one_bos(tmp_path, parts):
    expected = save_with_tokenizer(tmp_path, stated={"add_bos_token": True}, **parts)
    assert ids(tmp_path) == [0, *(token for token in expected if token != 0)]


def test_a_class_that_agrees_with_the_file_keeps_its_digest(tmp_path):
    save_with_tokenizer(
        tmp_path, "GPTNeoXTokenizer", family="gpt_neox", normalizer=normalizers.NFC()
    )
    ours = tokenizer_loading.load_tokenizer(tmp_path, PassSettings())
    assert Encoder(ours).digest() == Encoder(AutoTokenizer.from_pretrained(tmp_path)).digest()


def test_traces_of_the_wrong_ids_are_not_served(tmp_path, monkeypatch):
    expected = save_with_tokenizer(tmp_path / "m", pre_tokenizer=DIGITS)
    with monkeypatch.context() as earlier:
        make_key = session.make_key
        earlier.setattr(session, "make_key", lambda kind, _version, *rest: make_key(kind, *rest))
        earlier.setattr(
            tokenizer_loading, "_load_and_correct", lambda name, *_: load_without_digit_rule(name)
        )
        assert ids(tmp_path / "m") != expected
    assert ids(tmp_path / "m") == expected


def load_without_digit_rule(folder):
    tokenizer = GPT2Tokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.pre_tokenizer = BYTES
    return tokenizer


def test_a_loaded_tokenizer_that_lost_a_rule_is_used_with_a_notice(tmp_path):
    expected = save_with_tokenizer(tmp_path, pre_tokenizer=DIGITS)
    with pytest.warns(Notice, match="other rules than the tokenizer.json"):
        found = ids(tmp_path, tokenizer=load_without_digit_rule(tmp_path))
    assert found == load_without_digit_rule(tmp_path)(TEXT).input_ids != expected


def test_tokenizer_json_is_used_when_its_class_fails_to_load(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise TypeError("the vocabulary is of another kind")

    expected = save_with_tokenizer(tmp_path, pre_tokenizer=DIGITS)
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", fail)
    with pytest.warns(Notice, match="without the tokenizer's own class"):
        assert ids(tmp_path) == expected
