"""The ways to score that the speed benchmark compares. Each runs as a process of its own.

python -m benchmarks.speed_peers WAY MODEL TABLE DEVICE prints JSON: the seconds after loading,
and each file's mean log-probability.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def _loaded(name, device):
    dtype = torch.float32 if device == "cpu" else torch.float16
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    return model, lambda text: tokenizer(text, return_tensors="pt").input_ids.to(device)


def starter(name, texts, device):
    """One file at a time, `labels=`, loss alone."""
    model, encode = _loaded(name, device)
    started = time.perf_counter()
    with torch.no_grad():
        scores = [-model(ids, labels=ids).loss.item() for ids in map(encode, texts)]
    return {"seconds": time.perf_counter() - started, "loss": scores}


def first_edition(name, texts, device):
    """A pass each for Loss, Min-K%, CalibratedProbs and SERSEM's states. PAC would add six."""
    model, encode = _loaded(name, device)

    def log_probs(ids):
        return model(ids).logits[0, :-1].float().log_softmax(1).gather(1, ids[0, 1:, None])[:, 0]

    attacks = {
        "loss": lambda ids: -model(ids, labels=ids).loss,
        "min_k": lambda ids: log_probs(ids).sort().values[: max(ids.numel() // 5, 1)].mean(),
        "calibrated_probs": lambda ids: log_probs(ids).mean() * ids.numel() / len(ids.unique()),
        "pooled": lambda ids: torch.cat(model(ids, output_hidden_states=True).hidden_states).mean(),
    }
    started = time.perf_counter()
    with torch.no_grad():
        scores = {
            n: [attack(encode(text)).item() for text in texts] for n, attack in attacks.items()
        }
    return {"seconds": time.perf_counter() - started} | scores


def harness(name, texts, device):
    """lm-evaluation-harness at its default batch size. It also scores the first token."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(name, device=device, dtype="float32" if device == "cpu" else "float16")
    requests = [Instance("loglikelihood_rolling", {}, (text,), i) for i, text in enumerate(texts)]
    started = time.perf_counter()
    totals = model.loglikelihood_rolling(requests, disable_tqdm=True)
    return {"seconds": time.perf_counter() - started, "totals": totals}


def ours(name, texts, device):
    """The real command, with a cold store, and a stopwatch on the engine."""
    import tempfile

    from aftertaste import tune_process
    from aftertaste.cli import app
    from aftertaste.corpus import read_scores
    from aftertaste.tracing.engine import Engine

    spans, run = [], Engine.run

    def timed(*arguments):
        started = time.perf_counter()
        outcomes = run(*arguments)
        spans.append((started, time.perf_counter()))
        return outcomes

    tune_process()
    Engine.run = timed
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "scores.csv")
        flags = ["--model", name, "--device", device, "--cache", folder, "-o", str(output)]
        app(["score", sys.argv[3], *flags], standalone_mode=False)
        seconds = time.perf_counter() - spans[0][0]
        busy = sum(end - start for start, end in spans) / (spans[-1][1] - spans[0][0])
        return {"seconds": seconds, "loss": read_scores(output)["loss"], "model_busy": busy}


WAYS = {way.__name__: way for way in (ours, starter, first_edition, harness)}

if __name__ == "__main__":
    way, name, table, device = sys.argv[1:]
    texts = [json.loads(line)["content"] for line in Path(table).read_text().splitlines()]
    print(json.dumps(WAYS[way](name, texts, device)))
