"""A benchmark's rows as tasks: a prompt, then the solution that is scored given it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from aftertaste._util.errors import AftertasteError
from aftertaste.corpus.columns import key
from aftertaste.corpus.languages import known_language
from aftertaste.corpus.readers import ResolvedInputs, TableReader
from aftertaste.corpus.reading import Corpus, Inputs, read
from aftertaste.corpus.source import ReadSettings, SourceFile


@dataclass(frozen=True, slots=True)
class Task(SourceFile):
    """A file whose first characters are only context for the rest."""

    prompt_length: int = 0


class Layout(NamedTuple):
    """The columns by which a benchmark is known."""

    prompt: str | None
    solution: str
    others: tuple[str, ...] = ()
    separator: str | None = None
    """What stands between prompt and solution. None is a line end, unless there is whitespace."""
    sample_id: str | None = None


_LAYOUTS = (
    Layout("prompt", "canonical_solution", separator=""),  # HumanEval, EvalPlus, HumanEval-X
    Layout("text", "code", ("test_list",), "\n"),  # MBPP
    Layout("prompt", "code", ("test_list",), "\n"),  # MBPP as sanitised, and MBPP+ on the Hub
    Layout(None, "prompt", ("tests", "stop_tokens"), sample_id="name"),  # MultiPL-E: no solutions
)


@dataclass(frozen=True)
class Tasks:
    """Tasks that are read afresh on each pass."""

    solutions: Corpus
    prompts: Corpus | None
    layout: Layout
    known: bool
    """Whether the layout is a known benchmark's. Those are in Python unless they say otherwise."""

    @property
    def named_paths(self) -> list[str]:
        return self.solutions.named_paths

    def __iter__(self) -> Iterator[Task]:
        prompts = iter(self.prompts or ())
        for file in self.solutions:
            prompt = "" if self.prompts is None else self._ended(next(prompts).content, file)
            language = file.language
            if self.known and not language:
                language = known_language(file.sample_id.split("/")[0]) or "Python"
            text = prompt + file.content
            yield Task(file.sample_id, text, language, file.label, file.problem, len(prompt))

    def _ended(self, prompt: str, solution: SourceFile) -> str:
        if self.layout.separator is not None:
            return prompt + self.layout.separator
        spaced = not prompt or prompt[-1].isspace() or solution.content[:1].isspace()
        return prompt if spaced else prompt + "\n"


def read_tasks(
    inputs: Inputs, settings: ReadSettings, prompt_column: str | None = None
) -> Corpus | Tasks:
    """Tasks, if a prompt column is named or the tables are a known benchmark's. Else as `read`."""
    if isinstance(inputs, Iterator):
        inputs = list(inputs)
    plain: Corpus | None
    if settings.text_columns:
        plain, layout = read(inputs, settings, quiet=True), None
    else:
        plain, layout = _recognised(inputs, settings)
    if prompt_column is not None:
        if plain is not None and not all(each.columns for each in plain.description.inputs):
            raise AftertasteError("--prompt-column needs tables, and some input is none. Drop it.")
        if layout is None or key(prompt_column) != key(layout.prompt or ""):
            own = Layout(prompt_column, "")
            layout = own if layout is None else layout._replace(prompt=own.prompt, separator=None)
    if layout is None:
        assert plain is not None
        plain.log_description()
        return plain
    settings = replace(settings, id_column=settings.id_column or layout.sample_id)
    if layout.solution:
        plain = read(inputs, replace(settings, text_columns=[layout.solution]), quiet=True)
    assert plain is not None
    prompts = None
    if layout.prompt is not None:
        try:
            prompts = read(inputs, replace(settings, text_columns=[layout.prompt]), quiet=True)
        except AftertasteError as error:
            raise AftertasteError(str(error).replace("--text-", "--prompt-")) from error
    plain.log_description(layout.prompt)
    return Tasks(plain, prompts, layout, known=bool(layout.solution))


def _recognised(inputs: Inputs, settings: ReadSettings) -> tuple[Corpus | None, Layout | None]:
    """The plain reading, if there is one, and the layout, if there is one. Raises if neither."""
    try:
        plain = read(inputs, settings, quiet=True)
    except AftertasteError as failure:
        try:
            readers = ResolvedInputs(inputs, settings, text=False).readers
        except AftertasteError:
            raise failure from None
        layout = _layout(r.table.columns if isinstance(r, TableReader) else () for r in readers)
        if layout is None:
            raise
        return None, layout
    used = (each.columns for each in plain.description.inputs)
    return plain, _layout((*c.text, *c.unused) if c else () for c in used)


def _layout(tables: Iterable[Collection[str]]) -> Layout | None:
    """The first layout that every table has."""
    keys = [set(map(key, columns)) for columns in tables]
    for layout in _LAYOUTS:
        needed = {key(name) for name in (layout.prompt, layout.solution, *layout.others) if name}
        if keys and all(needed <= columns for columns in keys):
            return layout
    return None
