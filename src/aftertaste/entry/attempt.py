"""The order of the work. Each step leaves a better submission, and may be the last."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from aftertaste.corpus import Inputs, ReadSettings, SourceFile
from aftertaste.detectors.stack import needs_for
from aftertaste.entry.budget import Budget
from aftertaste.entry.evidence import Evidence
from aftertaste.entry.extras import try_extra_passes
from aftertaste.entry.journal import Journal
from aftertaste.entry.labels import Labels, study_text
from aftertaste.entry.planning import LEAST_DEPTH
from aftertaste.entry.preflight import Preflight
from aftertaste.entry.reader import Reader, memory_for_traces
from aftertaste.entry.rows import read_labelled
from aftertaste.entry.scales import FEWEST_PAIRS
from aftertaste.entry.teacher import Teacher
from aftertaste.errors import first_line
from aftertaste.options import PassSettings
from aftertaste.tracing import ModelLike

_SHARE_FOR_WRITING = 0.02
_SECONDS_BETWEEN_LOG_LINES = 60


class Attempt:
    def __init__(
        self,
        files: Sequence[SourceFile],
        budget: Budget,
        journal: Journal,
        *,
        text: bool,
        trust_labels: bool,
    ) -> None:
        self.evidence, self.budget, self.journal = Evidence(files), budget, journal
        self.text, self.trust_labels = text, trust_labels
        self._next_write = 0.0

    def run(
        self, model: ModelLike, settings: PassSettings, train: Inputs | None, reading: ReadSettings
    ) -> str:
        """The outcome, for the record."""
        evidence, journal, labels = self.evidence, self.journal, None
        if train is not None and self.budget.left():
            with self._optional("The labels"), journal.timed("text"):
                labels = self._study(train, reading)
        preflight = Preflight(self._files(evidence.order), self.budget, journal)
        try:
            if self.budget.left():
                with journal.timed("loading"):
                    tracer = preflight.load(model, settings)
                with tracer:
                    with journal.timed("preflight"):
                        preflight.check(tracer)
                    journal.set(**tracer.record())
                    rate = preflight.tokens_per_character
                    self._improve(Reader(tracer, self.budget, preflight.meter, rate), labels)
        except Exception as error:  # Whatever an unknown model does, the submission stands.
            done = np.count_nonzero(evidence.depths)
            journal.note(f"The model failed after {done:,} rows: {first_line(error)}.")
            return self._finish("model_failed")
        if len(evidence.unread()):
            journal.note("The budget is too short for even the cheapest read of every row.")
            return self._finish("out_of_time")
        return self._finish("complete" if evidence.depths.any() else "model_failed")

    def _study(self, train: Inputs, reading: ReadSettings) -> Labels | None:
        test = self.evidence.files
        files, counts = read_labelled(train, reading, test)
        self.journal.set(labels=counts)
        switches = {"text": self.text, "trust_labels": self.trust_labels}
        if labels := study_text(files, test, self.budget, self.journal, **switches):
            self.evidence.text_odds = labels.test_odds
            self._publish()
        return labels

    def _improve(self, reader: Reader, labels: Labels | None) -> None:
        evidence, cap, teacher = self.evidence, reader.tracer.max_tokens, None
        if labels:
            teacher = Teacher(labels, evidence, reader, self.journal, self.trust_labels)
            evidence.keeps_traces = True
            self._ask_for_states(reader)
        if self._is_tight(reader):
            with self.journal.timed("sounding"):
                reader.calibrate(self._files(evidence.order))
        depth = reader.planner.cheap_depth(self._lengths(reader), reader.tokens_left(), cap)
        least = min(LEAST_DEPTH, depth)
        # Should the model turn slower, the rest are read less deeply sooner than not at all.
        self._pass(reader, evidence.order, depth, least if least < depth else 0)
        self._pass(reader, evidence.unread(), least)

        if self._is_tight(reader) and (affordable := self._affordable(reader)) > depth:
            with self.journal.timed("sounding"):
                reader.sound(self._files(evidence.unfinished()), affordable)
        if teacher:
            plan = teacher.plan(self._lengths(reader))
            if plan.labelled and plan.depth >= depth:
                with self._optional("The fitted detector"):
                    teacher.teach(plan.depth, plan.labelled, self._lengths(reader))
                self._publish()
        if evidence.lesson:
            depth = self._deepen(reader, depth, evidence.lesson.depth)
        else:
            depth = self._deepen(reader, depth, self._affordable(reader))

        if teacher:
            with self._optional("More labelled rows"):
                teacher.teach(depth, len(teacher.labels.files), np.zeros(0))
            self._publish()
        if teacher and evidence.lesson:
            with self._optional("Extra passes"), self.journal.timed("extra_passes"):
                try_extra_passes(teacher.rows, evidence, reader, self.journal, self._publish_if_due)
            return
        while depth < cap:
            lengths, tokens = self._lengths(reader), reader.tokens_left()
            deeper = min(max(self._affordable(reader), 2 * depth), cap)
            if reader.planner.rows_within(lengths, deeper, tokens) < min(
                len(lengths), FEWEST_PAIRS
            ):
                break
            depth = self._deepen(reader, depth, deeper)

    def _ask_for_states(self, reader: Reader) -> None:
        """As many of the detector's layers as leave half of the memory for labelled rows."""
        reader.wanted, lengths = needs_for(reader.tracer.info.depth), self._lengths(reader)
        asked, cap = len(reader.wanted.layers), reader.tracer.max_tokens
        while reader.wanted.layers and (
            reader.bytes_held(lengths, cap).sum() > memory_for_traces() / 2
        ):
            reader.wanted = replace(reader.wanted, layers=reader.wanted.layers[1::2])
        if (kept := len(reader.wanted.layers)) < asked:
            self.journal.note(f"Memory has room for the pooled states of {kept} of {asked} layers.")

    def _is_tight(self, reader: Reader) -> bool:
        """Whether a plan could go wrong for want of a better measure of speed."""
        whole = reader.planner.cost(self._lengths(reader), reader.tracer.max_tokens)
        return 3 * whole > reader.tokens_left()

    def _affordable(self, reader: Reader) -> int:
        cap = reader.tracer.max_tokens
        return reader.planner.deepest(self._lengths(reader), reader.tokens_left(), cap)

    def _deepen(self, reader: Reader, depth: int, deeper: int) -> int:
        if deeper > depth:
            self._pass(reader, self.evidence.unfinished(), deeper)
        return max(depth, deeper)

    def _pass(self, reader: Reader, places: np.ndarray, depth: int, rest_at: int = 0) -> None:
        done = 0
        started = logged = self.budget.used()
        with self.journal.timed("test_rows"):
            for rows in reader.read(self._files(places), depth, rest_at=rest_at):
                self.evidence.accept(places[done : done + len(rows)].tolist(), rows, depth, rest_at)
                done += len(rows)
                self._publish_if_due()
                if self.budget.used() - logged > _SECONDS_BETWEEN_LOG_LINES:
                    logged = self.budget.used()
                    self.journal.say(f"{done:,} of {len(places):,} test rows at {depth:,} tokens.")
        if done:
            self.journal.passed("test", done, depth, self.budget.used() - started)
            self.journal.set(tokens_through_model=reader.tracer.tokens_run)
            self._publish()

    def _files(self, places: np.ndarray) -> list[SourceFile]:
        return [self.evidence.files[i] for i in places]

    def _lengths(self, reader: Reader) -> np.ndarray:
        return reader.lengths(self._files(self.evidence.unfinished()))

    @contextmanager
    def _optional(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.journal.note(f"{name} had to be left out: {first_line(error)}.")

    def _publish_if_due(self) -> None:
        if self.budget.used() >= self._next_write:
            self._publish()

    def _publish(self) -> None:
        started = self.budget.used()
        self.journal.set(**self.evidence.summary())
        self.journal.publish(*self.evidence.scores())
        self._next_write = started + (self.budget.used() - started) / _SHARE_FOR_WRITING

    def _finish(self, outcome: str) -> str:
        self._publish()
        counts = self.journal.get("scored_by")
        if lacking := counts["neutral"] + counts["text_only"]:
            self.journal.note(
                f"{lacking:,} of {len(self.evidence.files):,} rows have no score from the model: "
                f"{counts['neutral']:,} get a neutral rank, {counts['text_only']:,} the text's."
            )
        return outcome
