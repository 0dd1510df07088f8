import json

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from brdro_pipe.stages.data.encoding import MAX_CATEGORIES, MAX_DEVIATIONS, TableEncoder


def test_it_agrees_with_scikit_learn_after_a_trip_through_json():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(5, 3, 60), "c": rng.choice(["one", "two", "six"], 60)})
    training, new = frame[:40], frame[40:].replace("six", "unseen")
    encoder = TableEncoder.from_json(json.loads(json.dumps(TableEncoder.fit(training).to_json())))
    numbers = StandardScaler().fit(training[["x"]]).transform(new[["x"]])
    categories = OneHotEncoder(handle_unknown="ignore").fit(training[["c"]]).transform(new[["c"]]).toarray()
    np.testing.assert_allclose(
        encoder.transform(new[["c", "x"]]), np.hstack([numbers, categories]), atol=1e-6
    )
    assert encoder.names == ["x", "c=one", "c=six", "c=two"]


def test_missing_constant_and_wild_values_stay_finite():
    training = pd.DataFrame({"x": [1, 3, np.nan], "flat": 0.1, "void": np.nan, "c": ["red", None, "red"]})
    encoder = TableEncoder.fit(training)
    new = pd.DataFrame({"x": [np.nan, 1e300], "flat": [np.nan, 1.1], "void": np.nan, "c": [None, " RED"]})
    assert encoder.names == ["x", "x is missing", "flat", "void", "void is missing", "c is missing", "c=red"]
    assert encoder.transform(new).tolist() == [[0, 1, 0, 0, 1, 1, 0], [MAX_DEVIATIONS, 0, 1, 0, 1, 0, 1]]


def test_only_the_commonest_categories_get_a_column():
    names = TableEncoder.fit(pd.DataFrame({"c": [f"v{n}" for n in range(1000)] + ["zz"] * 2})).names
    assert len(names) == MAX_CATEGORIES
    assert "c=zz" in names
