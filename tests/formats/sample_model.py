"""The model and tokenizer behind the stored samples, from formulas, so no weights are kept.

The stored keys are hashes of all this, so none of it may change.
"""

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
    PreTrainedTokenizerFast,
)

VOCABULARY = 21_000


def tokenizer():
    """One token for each byte, numbered all over the vocabulary so that some count as rare."""
    names = [f"<unused {number}>" for number in range(VOCABULARY)]
    for place, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet())):
        names[place * 4099 % VOCABULARY] = character
    backend = Tokenizer(models.BPE({name: number for number, name in enumerate(names)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def model(seed=0):
    """The head is loud, so that some tokens are all but ruled out with no context."""
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=4,
        num_attention_heads=2,
        max_position_embeddings=128,
        tie_word_embeddings=False,
    )
    built, random = LlamaForCausalLM(config).eval(), np.random.RandomState(seed)
    for name, weight in sorted(built.named_parameters()):
        values = random.randint(-64, 65, weight.shape) / (16 if "lm_head" in name else 128)
        weight.data = torch.tensor(values + ("norm" in name), dtype=torch.float32)
    return built


def auxiliary_models(folder):
    """Save an encoder and a sequence classifier, and return them as `--auxiliary-model` values."""
    encoder, config = model(1).model, model().config
    config.num_labels, config.pad_token_id = 1, 1
    classifier = LlamaForSequenceClassification(config)
    classifier.model.load_state_dict(encoder.state_dict())
    classifier.score.weight.data = torch.linspace(-1, 1, config.hidden_size)[None]
    for name, built in (("encoder", encoder), ("classifier", classifier)):
        built.save_pretrained(folder / name)
        tokenizer().save_pretrained(folder / name)
    return [str(folder / "encoder"), f"Python={folder / 'classifier'}"]
