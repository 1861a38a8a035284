from collections import Counter
from dataclasses import replace

import pytest
import tiny
import torch
from safetensors.torch import load_file

from aftertaste import AftertasteError, Dose, Notice, SourceFile, plant
from aftertaste.commands.plant import training
from aftertaste.corpus import ReadSettings, read

FILES = [SourceFile(str(n), tiny.source_text(n), ("Go", "Python")[n % 2]) for n in range(40)]


def weights(planted):
    return torch.cat([t.flatten() for t in load_file(planted.model / "model.safetensors").values()])


def members(planted):
    return {file.sample_id for file in read(planted.data) if file.label}


def test_the_model_is_trained_on_the_members_as_written_then_on_the_filler(
    model_folder, tmp_path, monkeypatch
):
    seen, loss = [], training._loss
    monkeypatch.setattr(training, "_loss", lambda m, b: seen.extend(b) or loss(m, b))
    twin = replace(FILES[0], sample_id="twin", content=FILES[0].content.replace("    ", "\t"))
    given = [*FILES, twin, SourceFile("empty", "")]
    filler = [SourceFile(str(n), tiny.source_text(n)) for n in (1, 2, 100, 101, 102)]
    planted = plant(
        given, model_folder, tmp_path, dose=Dose(passes=2), filler=filler, max_tokens=100
    )

    rows, texts = list(read(planted.data)), [tiny.tokenizer().decode(ids) for ids in seen]
    assert Counter(texts[:-3]) == {file.content: 2 for file in rows if file.label}
    assert all(any(f.content.startswith(text) for f in filler[2:]) for text in texts[-3:])
    assert set(Counter((file.language, file.label) for file in rows).values()) == {10}
    held_out = list(read(planted.data, ReadSettings("validation")))
    assert set(Counter((file.language, file.label) for file in held_out).values()) == {4}


def test_an_interrupted_planting_ends_at_the_same_weights(tmp_path, monkeypatch):
    model = tiny.saved(tmp_path / "with-dropout", "gpt2")
    whole = plant(FILES, model, tmp_path / "whole")
    steps, loss = [], training._loss

    def failing_once(*arguments):
        steps.append(1)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(training, "_loss", failing_once)
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(training, "CHECKPOINT_SHARE", float("inf"))
    with pytest.raises(KeyboardInterrupt):
        plant(FILES, model, tmp_path / "cut")
    assert not (tmp_path / "cut" / "model").exists()
    for _ in range(2):
        resumed = plant(FILES, model, tmp_path / "cut")
    assert len(steps) == whole.record["counts"]["steps"] + 1
    assert torch.equal(weights(resumed), weights(whole)) and members(resumed) == members(whole)

    with pytest.raises(AftertasteError, match="another dose"):
        plant(FILES, model, tmp_path / "cut", dose=Dose(passes=2))
    assert members(plant(FILES, model, tmp_path / "other", seed=1)) != members(whole)


def test_kept_labels_and_a_loaded_model_that_stays_as_it_was(tmp_path):
    model = tiny.model()
    labelled = [replace(file, label=int(file.sample_id) < 7) for file in FILES]
    planted = plant(labelled, model, tmp_path, keep_labels=True, tokenizer=tiny.tokenizer())
    assert members(planted) == set("0123456")
    torch.testing.assert_close(model.state_dict(), tiny.model().state_dict())


def test_refusals(model_folder, tmp_path):
    with pytest.raises(AftertasteError, match="Only 2 distinct"):
        plant(FILES[:2], model_folder, tmp_path)
    with pytest.raises(AftertasteError, match="--keep-labels needs"):
        plant(FILES, model_folder, tmp_path, keep_labels=True)
    with pytest.raises(AftertasteError, match="--passes"):
        Dose(passes=0)
    (tmp_path / "data").mkdir()
    with pytest.raises(AftertasteError, match="already has"):
        plant(FILES, model_folder, tmp_path)


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"cache": "store", "batch_tokens": 9}, "Ignored --cache, --batch-tokens: "),
        ({"label_column": "membership"}, "Ignored --label-column: .* --keep-labels"),
        ({"device": "cpu,cpu"}, "trains on one device"),
        ({"window": 200}, "--window 200 is more than the model's context, so 128"),
    ],
)
def test_a_flag_without_effect_gets_a_note(model_folder, tmp_path, options, note):
    with pytest.warns(Notice, match=note):
        plant(FILES[:4], model_folder, tmp_path, **options)


def test_a_model_too_large_to_train_is_refused_with_the_size_that_fits(monkeypatch):
    monkeypatch.setattr(training, "_total_memory", lambda _: 15 * 2**30)
    with torch.device("meta"):
        model = torch.nn.Linear(60_000, 50_000, bias=False)
    with (
        pytest.raises(AftertasteError, match=r"3,000 million .* 44\.7 of its 15\.0 .* 805 million"),
        training.within_memory(model, torch.device("cpu")),
    ):
        pytest.fail("Training began.")


def test_running_out_of_memory_gives_a_remedy_that_works_in_the_same_folder(
    model_folder, tmp_path, monkeypatch
):
    loss = training._loss

    def two_windows_at_most(model, batch):
        if len(batch) > 2:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB.")
        return loss(model, batch)

    monkeypatch.setattr(training, "_loss", two_windows_at_most)
    with pytest.raises(AftertasteError, match=r"^Not enough memory.*Lower --batch-size.*$"):
        plant(FILES, model_folder, tmp_path)
    assert len(members(plant(FILES, model_folder, tmp_path, dose=Dose(batch_size=2)))) == 20
