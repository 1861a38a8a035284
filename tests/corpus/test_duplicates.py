import random

from hypothesis import given, settings
from hypothesis import strategies as st

from aftertaste.corpus.duplicates import duplicate_groups


def words(seed, count=400):
    generator = random.Random(seed)
    return [f"name{generator.randrange(10**6)}" for _ in range(count)]


def partition(texts, **options):
    groups = list(duplicate_groups(texts, **options))
    return [groups.index(group) for group in groups]


def test_copies_share_a_group_and_unrelated_texts_do_not():
    original = words(0)
    edited = [*original[:200], "changed", *original[201:]]
    half = original[:200] + words(1, 200)
    texts = [" ".join(original), " ".join(words(2)), "\r\n\t".join(original)]
    assert partition([*texts, " ".join(edited), " ".join(half)]) == [0, 1, 0, 0, 4]


def test_grouping_is_transitive():
    long = words(0, 600)
    steps = [" ".join(long[start : start + 400]) for start in range(0, 200, 25)]
    assert partition([steps[0], steps[-1]]) == [0, 1]
    assert set(partition(steps)) == {0}


def test_the_threshold_decides():
    long = words(0, 440)
    texts = [" ".join(long[:400]), " ".join(long[40:])]
    assert partition(texts, threshold=0.7) == [0, 0]
    assert partition(texts, threshold=0.95) == [0, 1]


def test_a_shared_licence_neither_joins_files_nor_hides_a_copy():
    texts = [" ".join(words(0, 150) + words(seed, 150)) for seed in range(1, 81)]
    assert partition([*texts, texts[-1] + " end"]) == [*range(80), 79]


def test_short_and_empty_texts():
    assert partition([]) == []
    assert partition(["", " \n", "x", "y", "x=1", "x = 1", "1=x"]) == [0, 0, 2, 3, 4, 4, 6]


@settings(max_examples=30)
@given(st.lists(st.text(max_size=30), max_size=5))
def test_an_exact_copy_is_always_found(texts):
    groups = list(duplicate_groups(iter(texts + texts)))
    assert groups[: len(texts)] == groups[len(texts) :]


def test_long_files_are_compared_whether_varied_or_repetitive():
    varied = words(0, 10_000)
    texts = [" ".join(varied), " ".join(varied[500:]), "x " * 10_000, "x " * 5]
    assert partition(texts) == [0, 0, 2, 2]
