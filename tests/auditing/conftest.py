from dataclasses import replace
from types import SimpleNamespace

import pytest
from tiny import source_text

from aftertaste import Dose, SourceFile, plant

MARKUP = "# 😀 </script><b>&lt;\n"


@pytest.fixture(scope="session")
def planted(model_folder, tmp_path_factory):
    """A tiny model that has memorised 20 files, with 20 unseen suspects and 160 controls."""
    texts = {seed: source_text(seed, 5) + MARKUP * (seed % 20 < 3) for seed in range(100, 300)}
    files = [SourceFile(f"f{seed}.py", text, "Python") for seed, text in texts.items()]
    result = plant(
        [replace(file, label=place < 20) for place, file in enumerate(files[:22])],
        model_folder,
        tmp_path_factory.mktemp("planted"),
        dose=Dose(passes=60, learning_rate=1e-2, batch_size=20, warmup_steps=1),
        keep_labels=True,
    )
    return SimpleNamespace(
        model=result.model, members=files[:20], unseen=files[20:40], controls=files[40:]
    )
