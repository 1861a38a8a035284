"""The part `label_free`: the terms of the label-free score, which the blend weights anew."""

from aftertaste.attacks.formulas import label_free_terms
from aftertaste.detectors.classifiers import passthrough
from aftertaste.detectors.features import feature_set
from aftertaste.detectors.parts.base import Part, register

TERMS = feature_set("label_free_terms/1")(label_free_terms)
LABEL_FREE = register(Part("label_free", [TERMS], passthrough, always=True), order=10)
