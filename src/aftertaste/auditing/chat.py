"""Tasks as a chat model meets them: the prompt as the user's turn, the solution as the reply."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError

from aftertaste._util.errors import AftertasteError, first_line
from aftertaste.corpus import SourceFile
from aftertaste.corpus.tasks import Task
from aftertaste.tracing import ModelLike
from aftertaste.tracing.models.encoding import Encoder
from aftertaste.tracing.models.locating import model_name
from aftertaste.tracing.models.tokenizer_loading import load_tokenizer
from aftertaste.tracing.options import PassSettings


@dataclass(frozen=True)
class ChatTemplate:
    """A model's chat template, and the settings under which its marks are read as tokens."""

    tokenizer: Any
    settings: PassSettings
    leading: str
    """What the encoder puts before every text, so that the template must not."""

    @classmethod
    def of(cls, model: ModelLike, settings: PassSettings) -> "ChatTemplate":
        tokenizer = load_tokenizer(model, settings)
        if not tokenizer.chat_template or not tokenizer.is_fast:
            raise AftertasteError(
                f"{model_name(model)} has no chat template, or no tokenizer.json. "
                "Drop --chat-template, or name another --tokenizer."
            )
        reading = _with_plain_marks(tokenizer, _rendered(tokenizer, "x"))
        leading = tokenizer.decode(Encoder(tokenizer).prefix)
        return cls(tokenizer, replace(settings, tokenizer=reading), leading)

    def applied(self, files: Iterable[SourceFile]) -> Iterator[SourceFile]:
        for file in files:
            if isinstance(file, Task) and file.prompt_length:
                prompt, reply = (
                    file.content[: file.prompt_length],
                    file.content[file.prompt_length :],
                )
                turn = _rendered(self.tokenizer, prompt).removeprefix(self.leading)
                file = replace(file, content=turn + reply, prompt_length=len(turn))
            yield file


def _rendered(tokenizer: Any, prompt: str) -> str:
    turns = [{"role": "user", "content": prompt}]
    try:
        return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    except (TemplateError, ValueError) as error:
        raise AftertasteError(
            f"The chat template fails on a user's turn ({first_line(error)}). Drop --chat-template."
        ) from error


def _with_plain_marks(tokenizer: Any, turn: str) -> Any:
    """A tokenizer in which the template's marks aren't special, since those are spelt out."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    for token in rules["added_tokens"]:
        token["special"] = token["special"] and token["content"] not in turn
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(rules)))
