"""The ways to score that the speed benchmark compares. Each runs as a process of its own.

python -m benchmarks.speed_peers WAY MODEL TABLE prints JSON: the seconds after loading, and
each file's mean log-probability. Each way imports only what it needs.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter


def _texts(table):
    return [json.loads(line)["content"] for line in Path(table).read_text().splitlines()]


def starter(name, table):
    """One file at a time, `labels=`, loss alone."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer, scores = AutoTokenizer.from_pretrained(name), []
    started = perf_counter()
    with torch.no_grad():
        for text in _texts(table):
            ids = tokenizer(text, return_tensors="pt").input_ids
            scores.append(-model(ids, labels=ids).loss.item())
    return {"once_loaded": perf_counter() - started, "loss": scores}


def ctranslate2(folder, table):
    """`score_batch` in float32 on a model that was converted beforehand, without PyTorch."""
    sys.modules.update(torch=None, transformers=None)  # Its converters would import them.
    import ctranslate2
    from tokenizers import Tokenizer

    model = ctranslate2.Generator(folder, compute_type="float32", intra_threads=os.cpu_count())
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    started = perf_counter()
    pieces = [each.tokens for each in tokenizer.encode_batch(_texts(table))]
    results = model.score_batch(pieces, max_batch_size=1024, batch_type="tokens")
    scores = [sum(each.log_probs) / len(each.log_probs) for each in results]
    return {"once_loaded": perf_counter() - started, "loss": scores}


def ours(name, table):
    """The real command with a cold store, which has loaded the model before it reads a file."""
    import tempfile

    from aftertaste.cli import main
    from aftertaste.corpus import read_scores
    from aftertaste.tracing import Tracer

    starts, traces = [], Tracer.traces

    def timed(*arguments, **keywords):
        starts.append(perf_counter())
        return traces(*arguments, **keywords)

    Tracer.traces = timed
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/scores.csv"
        sys.argv[1:] = "score", table, "--model", name, "--device", "cpu", "-o", output
        sys.argv += "--cache", f"{folder}/traces"
        with suppress(SystemExit):
            main()
        return {"once_loaded": perf_counter() - starts[0], "loss": read_scores(output)["loss"]}


WAYS = {way.__name__: way for way in (ours, starter, ctranslate2)}

if __name__ == "__main__":
    way, *arguments = sys.argv[1:]
    print(json.dumps(WAYS[way](*arguments)))
