"""Was this code model trained on this file?

Each command is one function here. Names resolve on first use, so that importing the package,
asking for help or evaluating a table never pays for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from aftertaste import attacks as attacks
    from aftertaste._util.errors import AftertasteError, Notice
    from aftertaste._util.process import tune_process
    from aftertaste.attacks import Attack, Between, Context, attack, label_free, passes
    from aftertaste.auditing import Audit, audit
    from aftertaste.commands.check_gpu import GpuReport, check_gpu
    from aftertaste.commands.demo import Demo, demo
    from aftertaste.commands.evaluate import Evaluation, evaluate
    from aftertaste.commands.fit import fit
    from aftertaste.commands.plant import Dose, Planted, plant
    from aftertaste.commands.score.run import Scores, score, trace
    from aftertaste.corpus import SourceFile
    from aftertaste.detectors import (
        Detector,
        FeatureSet,
        Part,
        TrainingData,
        feature_set,
        load_detector,
        part,
        storable,
    )
    from aftertaste.entry import Submission, entry_build, entry_run
    from aftertaste.stats.metrics import Measures
    from aftertaste.syntax import Kind
    from aftertaste.tracing import (
        LayerStates,
        Needs,
        Predictions,
        Statistic,
        Trace,
        Traced,
        layer_statistic,
        measurement,
        token_statistic,
    )
    from aftertaste.tracing.runtime.engine import Engine

_NAMES_BY_MODULE = {
    "attacks": "Attack Between Context attack label_free passes",
    "auditing": "Audit audit",
    "corpus": "SourceFile",
    "commands.demo": "Demo demo",
    "detectors": "Detector FeatureSet Part TrainingData feature_set load_detector part storable",
    "entry": "Submission entry_build entry_run",
    "_util.errors": "AftertasteError Notice",
    "commands.evaluate": "Evaluation evaluate",
    "commands.fit": "fit",
    "commands.check_gpu": "GpuReport check_gpu",
    "commands.plant": "Dose Planted plant",
    "_util.process": "tune_process",
    "commands.score.run": "Scores score trace",
    "stats.metrics": "Measures",
    "syntax": "Kind",
    "tracing": "LayerStates Needs Predictions Statistic Trace Traced",
    "tracing.statistics": "layer_statistic measurement token_statistic",
    "tracing.runtime.engine": "Engine",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = [
    "AftertasteError",
    "Attack",
    "Audit",
    "Between",
    "Context",
    "Demo",
    "Detector",
    "Dose",
    "Engine",
    "Evaluation",
    "FeatureSet",
    "GpuReport",
    "Kind",
    "LayerStates",
    "Measures",
    "Needs",
    "Notice",
    "Part",
    "Planted",
    "Predictions",
    "Scores",
    "SourceFile",
    "Statistic",
    "Submission",
    "Trace",
    "Traced",
    "TrainingData",
    "attack",
    "audit",
    "check_gpu",
    "demo",
    "entry_build",
    "entry_run",
    "evaluate",
    "feature_set",
    "fit",
    "label_free",
    "layer_statistic",
    "load_detector",
    "measurement",
    "part",
    "passes",
    "plant",
    "score",
    "storable",
    "token_statistic",
    "trace",
    "tune_process",
]


def __getattr__(name: str) -> Any:
    if name == "attacks":
        return import_module("aftertaste.attacks")
    if name not in _HOMES:
        raise AttributeError(f"module 'aftertaste' has no attribute {name!r}")
    return getattr(import_module(f"aftertaste.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "attacks"]
