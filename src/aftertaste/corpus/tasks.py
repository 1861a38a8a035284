"""Reading a benchmark's rows as tasks, each with a prompt and a solution to score."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.columns import column_key
from aftertaste.corpus.languages import known_language
from aftertaste.corpus.readers import TableReader
from aftertaste.corpus.reading import Corpus, Inputs, read
from aftertaste.corpus.resolving import ResolvedInputs
from aftertaste.corpus.source import ReadSettings, SourceFile


@dataclass(frozen=True, slots=True)
class Task(SourceFile):
    """A file whose first `prompt_length` characters are context, and are not scored."""

    prompt_length: int = 0


class Layout(NamedTuple):
    """The column names that identify a benchmark."""

    prompt: str | None
    solution: str
    others: tuple[str, ...] = ()
    separator: str | None = None
    """The text between prompt and solution. None adds a newline, unless whitespace is there."""
    sample_id: str | None = None


_LAYOUTS = (
    Layout("prompt", "canonical_solution", separator=""),  # HumanEval, EvalPlus, HumanEval-X
    Layout("text", "code", ("test_list",), "\n"),  # MBPP
    Layout("prompt", "code", ("test_list",), "\n"),  # MBPP as sanitised, and MBPP+ on the Hub
    Layout(None, "prompt", ("tests", "stop_tokens"), sample_id="name"),  # MultiPL-E: no solutions
)


@dataclass(frozen=True)
class Tasks:
    """A benchmark's tasks, which are reread on each iteration."""

    solutions: Corpus
    prompts: Corpus | None
    layout: Layout
    known: bool
    """Whether the layout is a known benchmark's, whose language defaults to Python."""

    @property
    def named_paths(self) -> list[str]:
        return self.solutions.named_paths

    def __iter__(self) -> Iterator[Task]:
        prompts = iter(self.prompts or ())
        for file in self.solutions:
            prompt = (
                "" if self.prompts is None else self._add_separator(next(prompts).content, file)
            )
            language = file.language
            if self.known and not language:
                language = known_language(file.sample_id.split("/")[0]) or "Python"
            text = prompt + file.content
            yield Task(file.sample_id, text, language, file.label, file.problem, len(prompt))

    def _add_separator(self, prompt: str, solution: SourceFile) -> str:
        if self.layout.separator is not None:
            return prompt + self.layout.separator
        spaced = not prompt or prompt[-1].isspace() or solution.content[:1].isspace()
        return prompt if spaced else prompt + "\n"


def read_tasks(
    inputs: Inputs, settings: ReadSettings, prompt_column: str | None = None
) -> Corpus | Tasks:
    """Read tasks if a prompt column is named or a known benchmark matches; else act as `read`."""
    if isinstance(inputs, Iterator):
        inputs = list(inputs)
    corpus: Corpus | None
    if settings.text_columns:
        corpus, layout = read(inputs, settings, quiet=True), None
    else:
        corpus, layout = _read_and_match_layout(inputs, settings)
    if prompt_column is not None:
        if corpus is not None and not all(each.columns for each in corpus.description.inputs):
            raise AftertasteError("--prompt-column needs tables, but an input isn't one. Drop it.")
        if layout is None or column_key(prompt_column) != column_key(layout.prompt or ""):
            own = Layout(prompt_column, "")
            layout = own if layout is None else layout._replace(prompt=own.prompt, separator=None)
    if layout is None:
        assert corpus is not None
        corpus.log_description()
        return corpus
    settings = replace(settings, id_column=settings.id_column or layout.sample_id)
    if layout.solution:
        corpus = read(inputs, replace(settings, text_columns=[layout.solution]), quiet=True)
    assert corpus is not None
    prompts = None
    if layout.prompt is not None:
        try:
            prompts = read(inputs, replace(settings, text_columns=[layout.prompt]), quiet=True)
        except AftertasteError as error:
            raise AftertasteError(str(error).replace("--text-", "--prompt-")) from error
    corpus.log_description(layout.prompt)
    return Tasks(corpus, prompts, layout, known=bool(layout.solution))


def _read_and_match_layout(
    inputs: Inputs, settings: ReadSettings
) -> tuple[Corpus | None, Layout | None]:
    """Return the inputs as a corpus, and the benchmark layout that they match.

    Either may be None. If both would be, the error from reading the corpus is raised.
    """
    try:
        corpus = read(inputs, settings, quiet=True)
    except AftertasteError as failure:
        try:
            readers = ResolvedInputs(inputs, settings, text=False).readers
        except AftertasteError:
            raise failure from None
        layout = _match_layout(
            r.table.columns if isinstance(r, TableReader) else () for r in readers
        )
        if layout is None:
            raise
        return None, layout
    used = (each.columns for each in corpus.description.inputs)
    return corpus, _match_layout((*c.text, *c.unused) if c else () for c in used)


def _match_layout(tables: Iterable[Collection[str]]) -> Layout | None:
    """Return the first known layout whose columns are in every table."""
    keys = [set(map(column_key, columns)) for columns in tables]
    for layout in _LAYOUTS:
        needed = {
            column_key(name) for name in (layout.prompt, layout.solution, *layout.others) if name
        }
        if keys and all(needed <= columns for columns in keys):
            return layout
    return None
