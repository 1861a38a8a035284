import numpy as np
import pytest
import tiny
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from aftertaste import Notice, SourceFile, trace
from aftertaste.syntax import Kind
from aftertaste.tracing.models.encoding import Encoder


def modified_tokenizer(**parts):
    backend = Tokenizer.from_str(tiny.tokenizer().backend_tokenizer.to_str())
    for name, part in parts.items():
        setattr(backend, name, part)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=tiny.END)


class WithoutOffsets:
    is_fast = False

    def __getattr__(self, name):
        return getattr(tiny.tokenizer(), name)

    def __call__(self, text, **options):
        assert not options.get("return_offsets_mapping")
        return tiny.tokenizer()(text, **options)


TEXTS = st.text(st.sampled_from([*"ab_= \t\n\r#é⭢中😀"]), max_size=600)
BOTH_ENDS = processors.TemplateProcessing(single="E $A E", special_tokens=[("E", 0)])
ENCODERS = [Encoder(t) for t in (tiny.tokenizer(), tiny.tokenizer(True))]
ENCODERS.append(Encoder(modified_tokenizer(post_processor=BOTH_ENDS)))


@example(" ", 3, ENCODERS[0])
@given(TEXTS, st.integers(3, 80), st.sampled_from(ENCODERS))
def test_tokens_are_the_starter_kits_and_offsets_cover_the_text(text, max_tokens, encoder):
    encoded = encoder.encode(text, max_tokens)
    assert (
        encoded.ids.tolist()
        == encoder.tokenizer(text, truncation=True, max_length=max_tokens).input_ids
    )
    covered = {i for start, end in encoded.offsets for i in range(start, end)}
    assert covered == set(range(encoded.characters))
    assert (np.diff(encoded.offsets[:, 1]) >= 0).all()
    if len(encoded.ids) < max_tokens:
        assert encoded.characters == len(text)


@pytest.mark.parametrize("tokenizer", [tiny.tokenizer(), tiny.tokenizer(True), WithoutOffsets()])
def test_a_comment_after_multibyte_text_is_still_a_comment(tokenizer):
    text = 's = "é ⭢ 中 é ⭢ 中"\n# total count\nvalue = 1\n'
    (result,) = trace([SourceFile("a", text, "Python")], tiny.model(), tokenizer=tokenizer)
    found = result.trace
    comment = found.ids[found.kinds == Kind.COMMENT]
    assert tiny.tokenizer().decode(comment).strip() == "# total count"


def test_the_first_token_alone_has_no_scored_text(model_folder):
    (result,) = trace([SourceFile("a", tiny.source_text(0))], model_folder)
    assert result.trace.first(1).text == "" != result.trace.first(2).text


def test_a_control_token_in_the_source_is_text():
    text = f's = "{tiny.END}"'
    assert 0 in tiny.tokenizer()(text).input_ids
    ids = Encoder(tiny.tokenizer()).encode(text, 100).ids
    assert 0 not in ids and tiny.tokenizer().decode(ids) == text


def test_only_the_start_of_a_huge_file_is_tokenized():
    lengths = []

    class Watched(WithoutOffsets):
        is_fast = True

        def __call__(self, text, **options):
            lengths.append(len(text))
            return tiny.tokenizer()(text, **options)

    assert len(Encoder(Watched()).encode("value " * 2_000_000, 100).ids) == 100
    assert sum(lengths) < 5000


def test_a_tokenizer_that_drops_whitespace_gets_a_warning():
    lossy = modified_tokenizer(pre_tokenizer=pre_tokenizers.Whitespace())
    with pytest.warns(Notice, match="drops or changes whitespace"):
        list(trace([SourceFile("a", "x = 1")], tiny.model(), tokenizer=lossy))
    assert Encoder(tiny.tokenizer()).keeps_whitespace()


def test_the_digest_follows_the_rules_and_not_the_latest_call():
    first = ENCODERS[0].digest()
    tiny.tokenizer()("x = 1", truncation=True, max_length=2)
    assert ENCODERS[0].digest() == first
    assert len({encoder.digest() for encoder in ENCODERS}) == 3
