"""The two representation probes that do best in entrants' reports, as detector parts.

They get the same labels, layers and folds as ours. Both follow those reports, not any code.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from aftertaste import Part, feature_set
from aftertaste.detectors.features import plain_mean
from aftertaste.detectors.parts.dynamics import layer_dynamics
from aftertaste.stats.linear import ridge

COMPONENTS = 256


@dataclass
class JoinedRidge:
    reducers: list
    linear: object = None

    def joined(self, tables):
        pairs = zip(self.reducers, tables, strict=True)
        return np.hstack([reducer.transform(table.astype(np.float32)) for reducer, table in pairs])

    def margins(self, *tables):
        return self.linear.margins(self.joined(tables))


def _joined_ridge(data):
    def reducer(table):
        components = PCA(min(COMPONENTS, *table.shape), svd_solver="covariance_eigh")
        return make_pipeline(StandardScaler(), components).fit(table.astype(np.float32))

    model = JoinedRidge([reducer(table) for table in data.tables()])
    model.linear, margins = ridge(model.joined(data.tables()), data.labels, data.folds)
    return model, margins


@feature_set("benchmarks/confidence")
def confidence(trace):
    """memTrace's numbers from the output: entropy, the top probability and the loss."""
    series = -trace.mean, np.exp(trace.top_log_prob), trace.log_prob
    return [f(values) for values in series for f in (np.mean, np.std, np.min, np.max)]


@dataclass
class Forest:
    forest: RandomForestClassifier

    def margins(self, *tables):
        return self.forest.predict_proba(np.hstack(tables))[:, 1]


def _forest(data):
    """Its settings are fixed, so nothing rests on its out-of-bag margins."""
    settings = {"max_depth": 12, "min_samples_leaf": 5, "class_weight": "balanced"}
    forest = RandomForestClassifier(300, oob_score=True, random_state=data.seed, **settings)
    forest.fit(np.hstack(list(data.tables())), data.labels)
    return Forest(forest), forest.oob_decision_function_[:, 1]


def baselines(head):
    """Up to nine layers of 256 components under ridge; and memTrace without its attention."""
    return [
        Part("joined_ridge", [plain_mean], _joined_ridge),
        Part("memtrace", [layer_dynamics, confidence][: 2 if head else 1], _forest, layers=range),
    ]
