"""What one model pass leaves behind for a file. Every attack is a function of this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus import SourceFile
from aftertaste.render.display import data_frame
from aftertaste.tracing.statistics import STANDARD_STATISTICS, Needs, Statistic

if TYPE_CHECKING:
    import pandas

_PER_TOKEN = ("offsets", "kinds", "weights", *STANDARD_STATISTICS)


@dataclass(frozen=True)
class Trace:
    """A file as one model read it. Arrays skip the first token, which nothing predicts.

    After a pass that skipped the output head, `top_ids` and the seven statistics are empty.
    """

    text: str
    """The part of the file that was read."""
    language: str | None
    truncated: bool
    sequence: np.ndarray
    """Every token id, the first included; `ids` leaves that one out."""
    offsets: np.ndarray
    """Each token's start and end in `text`."""
    kinds: np.ndarray
    """Each token's `aftertaste.Kind`."""
    weights: np.ndarray
    """Each token's SERSEM weight."""
    log_prob: np.ndarray
    """ℓ, the log-probability of the token that is really there."""
    mean: np.ndarray
    """μ, the log-probability that the model expects of its own draw: minus the entropy."""
    deviation: np.ndarray
    """σ, the standard deviation of log-probability under the model's own distribution."""
    top_log_prob: np.ndarray
    top_ids: np.ndarray
    logit_z: np.ndarray
    """The token's logit, in standard deviations from the mean logit of the whole vocabulary."""
    prior_log_prob: np.ndarray
    """π, the token's log-probability from the model's mean state over ordinary code."""
    distance: np.ndarray
    """d, how far the state that predicts the token is from that mean; 1 in the ordinary code."""
    pooled: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each block asked for, counted from 0: its plain and its weighted mean hidden state."""
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Other statistics that were asked for, by their stored names. `statistic` reads them."""

    @property
    def ids(self) -> np.ndarray:
        return self.sequence[1:]

    def statistic(self, statistic: Statistic, layer: int | None = None) -> np.ndarray:
        """The values of a statistic that the pass was asked for."""
        values = self.extra.get(statistic.stored_name(layer))
        if values is None:
            raise AftertasteError(
                f"This trace lacks the statistic {statistic.function.__name__}. "
                "List it in the attack's `needs`, or in `trace(statistics=...)`."
            )
        return values

    def holds(self, needs: Needs) -> bool:
        """Whether it has all of `needs`. A statistic of all layers counts if it has the first."""
        outputs = (
            each.stored_name(layer)
            for each in needs.statistics
            for layer in ((each.layers or [0]) if each.per_layer else [None])
        )
        return (
            (len(self.log_prob) > 0 or not needs.head)
            and all(layer in self.pooled for layer in needs.layers)
            and all(name in self.extra for name in outputs)
        )

    def first(self, tokens: int) -> "Trace":
        """The trace of a shorter read: in a causal model, no token depends on those after it.

        Means and maxima over the file can't be cut, so a trace that gets shorter loses them.
        """
        if tokens >= len(self.sequence):
            return self
        return replace(
            self,
            text=self.text[: self.offsets[tokens - 2, 1]],
            truncated=True,
            sequence=self.sequence[:tokens],
            pooled={},
            extra={n: a[: tokens - 1] for n, a in self.extra.items() if n.startswith("token.")},
            **{name: getattr(self, name)[: tokens - 1] for name in _PER_TOKEN},
        )

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each scored token, with its text, its evidence and its statistics."""
        from aftertaste.tracing.views import token_columns

        return data_frame(token_columns(self))

    def _repr_html_(self) -> str:
        from aftertaste.tracing.views import trace_html

        return trace_html(self)


@dataclass(frozen=True)
class Traced:
    """An input file with its trace, or with the reason why it has none."""

    file: SourceFile
    trace: Trace | None
    status: str
    """Either "ok", "truncated", or the reason why there is no trace."""

    @property
    def usable(self) -> bool:
        return self.status in ("ok", "truncated")

    def to_pandas(self) -> "pandas.DataFrame":
        """The trace's rows after a `sample_id`, so that files can be stacked; none without one."""
        frame = self.trace.to_pandas() if self.trace else data_frame({})
        frame.insert(0, "sample_id", self.file.sample_id)
        return frame

    def _repr_html_(self) -> str:
        from aftertaste.tracing.views import traced_html

        return traced_html(self)
