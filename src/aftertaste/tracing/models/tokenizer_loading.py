"""Loading the tokenizer that a model was trained with, which its tokenizer.json describes.

`transformers` 5 takes only the vocabulary from that file, and the rules from a class that many
models share. It also ignores `add_bos_token`. Either gives ids that the model never saw.
"""

import copy
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from aftertaste._util.errors import AftertasteError, notice
from aftertaste.tracing.models.locating import (
    ModelLike,
    adapter_base,
    checked_model,
    expanded,
    explained,
    model_file,
    model_folder,
    model_name,
)
from aftertaste.tracing.options import PassSettings

_SAMPLE = "x = 1"
_MODEL_RULES = ("byte_fallback", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
_VOCABULARY_FILES = ("*token*", "vocab*", "*.model", "tekken.json")


def load_tokenizer(model: ModelLike, settings: PassSettings) -> Any:
    """The model's own tokenizer, or the one that the settings give. A loaded one isn't mended."""
    given = settings.tokenizer
    if given is not None and not isinstance(given, str | os.PathLike):
        # Calling a fast tokenizer resets its padding and truncation, and threads can't share one.
        tokenizer = copy.deepcopy(given)
        _notice_if_mangled(tokenizer)
        return tokenizer
    if given is None and not getattr(checked_model(model), "name_or_path", True):
        raise AftertasteError("This model was not loaded from a folder. Pass tokenizer= too.")
    name = model_name(model if given is None else given)
    revision = settings.revision if given is None else None
    if given is None and isinstance(model, str | os.PathLike):
        name, revision = _home_of_tokenizer(name, revision)
    absent = AftertasteError(f"{name} has no tokenizer files. Name one with --tokenizer.")
    folder = Path(expanded(name))
    if folder.is_dir() and not any(any(folder.glob(pattern)) for pattern in _VOCABULARY_FILES):
        raise absent
    with explained(name):
        tokenizer = _as_trained(expanded(name), revision, settings.trust_remote_code)
    # Without a vocabulary, some families build an empty tokenizer instead of failing.
    ordinary = set(tokenizer(_SAMPLE, add_special_tokens=False)["input_ids"])
    if not ordinary - set(tokenizer.all_special_ids):
        raise absent
    return tokenizer


def _home_of_tokenizer(name: str, revision: str | None) -> tuple[str, str | None]:
    """An adapter that was saved without a tokenizer has its base's."""
    base = adapter_base(model_folder(name, revision))
    with explained(name):
        if base is None or model_file(name, "tokenizer_config.json", revision):
            return name, revision
    return base.name, base.revision


def _as_trained(name: str, revision: str | None, trust_remote_code: bool) -> Any:
    """What `transformers` picks is kept where it is right, so that its stored traces stay valid."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    try:
        with explained(name):
            picked = AutoTokenizer.from_pretrained(
                name, revision=revision, trust_remote_code=trust_remote_code
            )
    except AftertasteError as error:
        if model_file(name, "tokenizer.json", revision) is None:
            raise
        picked = PreTrainedTokenizerFast.from_pretrained(name, revision=revision)
        notice(f"tokenizer.json is used without the tokenizer's own class. {error}")
    path = model_file(name, "tokenizer.json", revision) if _has_stock_rules(picked) else None
    if path is None:
        return picked
    described, tokenizer = _described(path), picked
    if _rules(described) != _rules(picked.backend_tokenizer):
        ends = {"bos_token": picked.bos_token, "eos_token": picked.eos_token}
        tokenizer = PreTrainedTokenizerFast.from_pretrained(name, revision=revision, **ends)
    config = model_file(name, "tokenizer_config.json", revision)
    stated = json.loads(config.read_text(encoding="utf-8")).get("add_bos_token") if config else None
    bos = [picked.bos_token_id]
    if stated is None:
        stated = described.encode(_SAMPLE).ids[:1] == bos
    wanted, ids = stated or picked(_SAMPLE)["input_ids"][:1] == bos, tokenizer(_SAMPLE)["input_ids"]
    if wanted and picked.bos_token is not None and ids[:1] != bos:
        # Either setter writes the whole template again.
        tokenizer.add_eos_token = ids[-1:] == [tokenizer.eos_token_id]
        tokenizer.add_bos_token = True
    return tokenizer


def _notice_if_mangled(tokenizer: Any) -> None:
    name = getattr(tokenizer, "name_or_path", "")
    if not name or not _has_stock_rules(tokenizer):
        return
    # The files that it came from may have gone, or been damaged, since.
    with suppress(AftertasteError), explained(name):
        path = model_file(name, "tokenizer.json", None, local_files_only=True)
        if path and _rules(_described(path)) != _rules(tokenizer.backend_tokenizer):
            notice(
                f"The given tokenizer has other rules than the tokenizer.json of {name}, so its "
                f"ids may differ from those of training. To follow that file, pass {name!r}."
            )


def _has_stock_rules(tokenizer: Any) -> bool:
    """A class that the model brings along is its makers' word, and a slow one has no such rules."""
    stock = type(tokenizer).__module__.startswith("transformers.")
    return stock and hasattr(tokenizer, "backend_tokenizer")


def _described(path: Path) -> Any:
    from tokenizers import Tokenizer

    backend = Tokenizer.from_file(str(path))
    backend.no_padding()
    return backend


def _rules(backend: Any) -> list[Any]:
    """All that decides the ids, apart from the vocabulary and the special tokens."""
    steps = (backend.normalizer, backend.pre_tokenizer)
    return [
        *([] if step is None else _flattened(json.loads(step.__getstate__())) for step in steps),
        type(backend.model).__name__,
        *(getattr(backend.model, rule, None) or None for rule in _MODEL_RULES),
    ]


def _flattened(step: dict[str, Any]) -> list[dict[str, Any]]:
    if step["type"] != "Sequence":
        return [{key: value for key, value in step.items() if key != "trim_offsets"}]
    inner = step.get("normalizers") or step.get("pretokenizers") or []
    return [leaf for each in inner for leaf in _flattened(each)]
