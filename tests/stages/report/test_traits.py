import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from brdro_pipe.cache.rows import UNKNOWN, Rows
from brdro_pipe.stages.report.traits import Trait, attribute_traits, column_traits, word_traits


def test_a_number_is_cut_where_the_distributions_differ_most():
    random = np.random.default_rng(0)
    group, rest = (pd.DataFrame({"age": random.normal(mean, 10, 800).round()}) for mean in (30, 45))
    [trait] = column_traits(group, rest)
    assert trait.relation == "≤"
    assert trait.inside == (group["age"] <= float(trait.value)).mean()
    assert trait.outside == (rest["age"] <= float(trait.value)).mean()
    assert trait.gap == pytest.approx(ks_2samp(group["age"], rest["age"]).statistic, abs=0.01)


def test_a_category_is_named_by_what_the_group_has_or_lacks():
    group = pd.DataFrame({"job": list("bcde") * 25, "town": ["x"] * 80 + ["y"] * 20, "pay": np.nan})
    rest = pd.DataFrame({"job": ["a"] * 90 + ["b"] * 10, "town": ["x"] * 10 + ["y"] * 90, "pay": 1.0})
    assert column_traits(group, rest) == [
        Trait("pay", "is missing", "", 1, 0),
        Trait("job", "is not", "a", 1, pytest.approx(0.1)),
        Trait("town", "is", "x", 0.8, 0.1),
    ]


@pytest.mark.parametrize("size", [0, 1, 8, 300])
def test_chance_sets_nothing_apart(size):
    random = np.random.default_rng(size)
    frame = pd.DataFrame(random.normal(size=(size + 500, 20))).add_prefix("x")
    frame["kind"], frame["empty"] = random.choice(list("abcdefgh"), len(frame)), np.nan
    texts = [" ".join(f"w{word}" for word in random.integers(0, 200, 15)) for _ in range(len(frame))]
    assert column_traits(frame[:size], frame[size:]) == []
    assert word_traits(texts[:size], texts[size:]) == []


def test_words_count_once_a_text_on_either_side():
    group, rest = ["RAIN, rain"] * 60 + ["the the"] * 40, ["the sun"] * 40 + ["the the"] * 60
    assert {trait.value: (trait.inside, trait.outside) for trait in word_traits(group, rest)} == {
        "rain": (0.6, 0),
        "the": (0.4, 1),
        "sun": (0, 0.4),
    }


def test_short_texts_are_told_by_their_length_and_not_by_the_words_that_they_lack():
    random = np.random.default_rng(0)
    group, rest = (
        [" ".join(random.choice(list("abcdefghijklmnopqrst"), size)) for _ in range(2000)] for size in (4, 16)
    )
    assert word_traits(group, rest) == [Trait("words", "≤", "4", 1, 0)]


def test_unknown_attributes_are_left_out_of_the_shares():
    codes = np.array([1] * 30 + [UNKNOWN] * 70 + [0] * 90 + [1] * 10)
    attributes = np.column_stack([codes, np.full(200, UNKNOWN)])
    values = {"place": ["land", "water"], "season": ["dry"]}
    rows = Rows(np.arange(200), np.zeros(200, int), np.zeros(200, int), attributes, ["bird"], values)
    assert attribute_traits(rows, np.arange(100), np.arange(100, 200)) == [
        Trait("place", "is", "water", 1, 0.1)
    ]
