"""Membership inference on code models: was this model trained on this file?

Each command is a function of this package. Names are imported on first use, so that importing the
package, asking for help or evaluating a table doesn't import PyTorch. To export a new name, add it
to `_NAMES_BY_MODULE` and to the imports for type checkers. A test checks that the two agree.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

_NAMES_BY_MODULE = {
    "_util.errors": "AftertasteError Notice",
    "_util.process": "tune_process",
    "attacks": "Attack Between Context attack label_free passes",
    "auditing": "Audit audit",
    "commands.check_gpu": "GpuReport check_gpu",
    "commands.demo": "Demo demo",
    "commands.evaluate": "Evaluation evaluate",
    "commands.fit": "fit",
    "commands.plant": "Dose Planted plant",
    "commands.score.run": "Scores score trace",
    "corpus": "SourceFile",
    "detectors": "Detector FeatureSet LoadedModel ModelSpec Part PartCost TrainingData Workload "
    "feature_set load_detector part storable",
    "entry": "Submission entry_build entry_run",
    "stats.metrics": "Measures",
    "syntax": "Kind",
    "tracing": "LayerStates Needs Predictions Statistic Trace Traced "
    "layer_statistic measurement token_statistic",
    "tracing.runtime.engine": "Engine",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if TYPE_CHECKING:
    from aftertaste import attacks as attacks
    from aftertaste._util.errors import AftertasteError as AftertasteError
    from aftertaste._util.errors import Notice as Notice
    from aftertaste._util.process import tune_process as tune_process
    from aftertaste.attacks import Attack as Attack
    from aftertaste.attacks import Between as Between
    from aftertaste.attacks import Context as Context
    from aftertaste.attacks import attack as attack
    from aftertaste.attacks import label_free as label_free
    from aftertaste.attacks import passes as passes
    from aftertaste.auditing import Audit as Audit
    from aftertaste.auditing import audit as audit
    from aftertaste.commands.check_gpu import GpuReport as GpuReport
    from aftertaste.commands.check_gpu import check_gpu as check_gpu
    from aftertaste.commands.demo import Demo as Demo
    from aftertaste.commands.demo import demo as demo
    from aftertaste.commands.evaluate import Evaluation as Evaluation
    from aftertaste.commands.evaluate import evaluate as evaluate
    from aftertaste.commands.fit import fit as fit
    from aftertaste.commands.plant import Dose as Dose
    from aftertaste.commands.plant import Planted as Planted
    from aftertaste.commands.plant import plant as plant
    from aftertaste.commands.score.run import Scores as Scores
    from aftertaste.commands.score.run import score as score
    from aftertaste.commands.score.run import trace as trace
    from aftertaste.corpus import SourceFile as SourceFile
    from aftertaste.detectors import Detector as Detector
    from aftertaste.detectors import FeatureSet as FeatureSet
    from aftertaste.detectors import LoadedModel as LoadedModel
    from aftertaste.detectors import ModelSpec as ModelSpec
    from aftertaste.detectors import Part as Part
    from aftertaste.detectors import PartCost as PartCost
    from aftertaste.detectors import TrainingData as TrainingData
    from aftertaste.detectors import Workload as Workload
    from aftertaste.detectors import feature_set as feature_set
    from aftertaste.detectors import load_detector as load_detector
    from aftertaste.detectors import part as part
    from aftertaste.detectors import storable as storable
    from aftertaste.entry import Submission as Submission
    from aftertaste.entry import entry_build as entry_build
    from aftertaste.entry import entry_run as entry_run
    from aftertaste.stats.metrics import Measures as Measures
    from aftertaste.syntax import Kind as Kind
    from aftertaste.tracing import LayerStates as LayerStates
    from aftertaste.tracing import Needs as Needs
    from aftertaste.tracing import Predictions as Predictions
    from aftertaste.tracing import Statistic as Statistic
    from aftertaste.tracing import Trace as Trace
    from aftertaste.tracing import Traced as Traced
    from aftertaste.tracing import layer_statistic as layer_statistic
    from aftertaste.tracing import measurement as measurement
    from aftertaste.tracing import token_statistic as token_statistic
    from aftertaste.tracing.runtime.engine import Engine as Engine
else:
    # mypy would take a computed `__all__` to be empty, so it is hidden from type checkers.
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name == "attacks":
            return import_module("aftertaste.attacks")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'aftertaste' has no attribute {name!r}")
        return getattr(import_module(f"aftertaste.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "attacks"]
