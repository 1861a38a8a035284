"""A user's attack can't corrupt other columns, and its mistakes get a one-line explanation."""

import warnings
from dataclasses import fields
from functools import partial, wraps

import numpy as np
import pytest
import tiny
import torch
from made_up import trace_of

from aftertaste import AftertasteError, Between, Notice, SourceFile, attack, attacks, passes, score
from aftertaste.attacks.perturbation import alternatives

FILES = [SourceFile(str(n), tiny.source_text(n, 1), "Python") for n in range(3)]


def overwrite(trace):
    arrays = [getattr(trace, field.name) for field in fields(trace)]
    for array in [*arrays, *trace.pooled.values(), *trace.extra.values()]:
        if isinstance(array, np.ndarray):
            array[...] = 0
    trace.extra.clear()


@attack(needs=[alternatives])
def one_in_place(trace):
    trace.log_prob.sort()
    lowest = trace.log_prob[0]
    overwrite(trace)
    return lowest


@attack(needs=[alternatives])
def many_in_place(traces, context):
    lowest = [one_in_place(trace) for trace in traces]
    traces.clear()
    return lowest


@pytest.mark.parametrize("in_place", [one_in_place, many_in_place], ids=lambda each: each.name)
def test_changing_a_trace_in_place_affects_no_other_column(model_folder, in_place):
    others = ["loss", "min_k_pp", "neighbourhood:neighbours=1"]
    expected = score(FILES, model_folder, attacks=[lambda trace: trace.log_prob.min(), *others])
    found = score(FILES, model_folder, attacks=[in_place, *others])
    assert found.table.rename_columns(expected.table.column_names) == expected.table


def test_only_users_attacks_get_copies_which_are_writable():
    trace = trace_of([-1.0, -2.0], pooled={0: np.ones((2, 4))})
    trace.log_prob.flags.writeable = False
    assert one_in_place.scores([trace, trace]).tolist() == [-2, -2]
    assert trace.log_prob.tolist() == [-1, -2] and trace.pooled[0].all()

    class Uncopyable(np.ndarray):
        def __deepcopy__(self, memo):
            raise AssertionError("A built-in attack copied its trace.")

    trace.pooled[0] = trace.pooled[0].view(Uncopyable)
    assert attacks.loss.scores([trace]).tolist() == [-1.5]


def test_arrays_from_the_context_may_be_changed_in_place(model_folder):
    @attack(cost=passes(3))
    def uses_context(traces, context, change=False):
        text = FILES[0].content
        context.once("log_frequencies", lambda: np.ones(3))  # dc_pdd uses this key too.
        arrays = [
            context.encode(text),
            context.traces([text])[0].log_prob,
            *context.log_probs([traces[0].sequence[::-1]] * 2),
            *context.log_probs_of(traces[:1]),
        ]
        total = 0
        for array in arrays:
            total += array.sum()
            if change:
                array[...] = 0
        return [total] * len(traces)

    files = [SourceFile(str(n), FILES[1].content, "Python") for n in range(130)]  # Two batches.
    run = partial(score, files, model_folder, frequency_corpus=FILES)
    changing = {"first": uses_context.using(change=True), "second": uses_context, "dc": "dc_pdd"}
    uncached, cached = (run(attacks=changing).table for _ in range(2))
    expected = run(attacks={"dc": "dc_pdd", "first": uses_context, "second": uses_context}).table
    for table in (uncached, cached):
        for name in changing:
            np.testing.assert_allclose(table[name], expected[name], rtol=1e-5)
    assert uncached["dc"] == run(attacks="dc_pdd").table["dc_pdd"]


def test_once_returns_the_same_object_every_time(model_folder):
    def remembers(traces, context):
        assert context.once("ones", lambda: np.ones(1)) is context.once("ones", lambda: np.ones(1))
        return [0] * len(traces)

    score(FILES, model_folder, attacks=remembers)


@pytest.mark.parametrize("value", [np.nan, np.inf, None])
def test_an_attack_with_no_score_for_any_file_gets_one_notice(model_folder, value):
    files = [SourceFile(str(n), "x = 1 + 2" * (n > 0)) for n in range(200)]
    with pytest.warns(Notice) as notices:
        table = score(files, model_folder, attacks={"mine": lambda _: value, "loss": "loss"}).table
    (message,) = (str(each.message) for each in notices if "attack" in str(each.message))
    assert "mine returned NaN, infinity or None for every file (199 in all)" in message
    assert (table["mine"].null_count, table["loss"].null_count) == (200, 1)


def test_an_attack_may_skip_some_files(model_folder):
    def skips(trace):
        return 1 if trace.text == FILES[0].content else None

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The attack")
        table = score(FILES, model_folder, attacks=skips).table
    assert table["skips"].to_pylist() == [1, None, None]


def test_a_formula_with_no_scores_is_not_blamed_on_the_files(command, model_folder, tmp_path):
    (tmp_path / "mine.py").write_text("def forgot(trace):\n    trace.log_prob.mean()\n")
    flags = ["--formula", f"{tmp_path}/mine.py:forgot", "--model", model_folder]
    code, _ = command("score", tmp_path / "mine.py", *flags, "-o", tmp_path / "out.csv")
    assert "forgot gave no file a finite score" in code
    assert "missing `return`" in command.stderr


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda trace: "high", "one number for each file.*'high'"),
        (lambda trace: trace.offsets[:4], "one number for each file.*size 24"),
        (lambda trace: {"a": 1}, "one number for each file.*'dict'"),
        (lambda trace: torch.ones((), requires_grad=True), "one number for each file.*grad"),
        (lambda traces, context: None, "one number for each file"),
        (lambda traces, context: 0.5, "one number for each file.*size 1"),
        (lambda traces, context: [1, 2], "one number for each file.*size 2"),
        (lambda traces: [t.log_prob.mean() for t in traces], r"called as f\(trace\)"),
        (lambda trace, k: trace.log_prob[:k].mean(), r"called as f\(traces, context\)"),
        (lambda trace, k: 2 * k, "give other arguments defaults"),
    ],
)
@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_a_wrong_result_or_call_is_one_line(model_folder, function, message):
    with pytest.raises(AftertasteError, match=f"The attack mine .*{message}") as caught:
        score(FILES, model_folder, attacks=attack(name="mine")(function))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("function", [lambda: 0, lambda a, b, c: 0, lambda trace, *, k: 0])
def test_a_wrong_signature_is_refused_before_the_model_loads(function):
    with pytest.raises(AftertasteError, match=r"can't be called as f\(trace.*Write it as"):
        score(FILES, "/no/model", attacks=function)


def test_a_decorator_may_supply_a_required_argument():
    def inner(trace, *, k):
        return k

    supplied = attack(wraps(inner)(lambda trace: inner(trace, k=2)))
    assert attacks.select_one(supplied).scores([trace_of([-1.0])]).tolist() == [2]


def test_other_errors_keep_their_traceback_in_python():
    with pytest.raises(AttributeError, match="logprob"):
        attack(lambda trace: trace.logprob).scores([trace_of([-1.0])])


@pytest.mark.parametrize(
    "call", [lambda: passes("2"), lambda: Between("0"), lambda: attacks.min_k.using(fraction="0.1")]
)
def test_text_for_a_number_is_refused(call):
    with pytest.raises(AftertasteError, match="must be a number"):
        call()
