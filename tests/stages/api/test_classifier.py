import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import brdro_pipe
from brdro_pipe import BRDROClassifier, UserError

QUICK = {"beta": 0.1, "grid": {"top_fraction": [0.1], "share": [0.5], "decay": [0.01]}}


def test_passes_every_check_of_scikit_learn():
    results = check_estimator(BRDROClassifier(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50
    check_dataframe_column_names_consistency("BRDROClassifier", BRDROClassifier(**QUICK))


def test_repairs_a_shortcut_and_weights_the_minority(shortcut, worst_group):
    (X, y, place), test = shortcut(3000, 0.95, 0), shortcut(4000, 0.5, 1)
    model = BRDROClassifier().fit(X, y, attributes=place)
    plain = LogisticRegression().fit(X, y)
    assert (
        worst_group(model.predict(test[0]), *test[1:]) > worst_group(plain.predict(test[0]), *test[1:]) + 0.15
    )
    fitted, minority = ~model.validation_mask_, place != y
    assert fitted.mean() == pytest.approx(0.8, abs=0.01) and not model.sample_weight_[~fitted].any()
    assert model.sample_weight_[fitted].mean() == pytest.approx(1)
    assert model.sample_weight_[fitted & minority].mean() > 3
    assert (model.found_groups_ // 2 == y).all() and (model.found_groups_[minority] % 2).mean() > 0.6
    assert np.array_equal(np.isnan(model.mislabelled_), ~fitted) and model.groups_used_ == "selection"


def test_gives_what_the_adversary_command_gives(shortcut, tmp_path):
    X, y, place = shortcut(900, 0.9, 2)
    np.savez(tmp_path / "f.npz", features=X, labels=y, attributes=place, split=np.arange(900) // 600)
    brdro_pipe.import_features(tmp_path / "f.npz", workdir=tmp_path / "work")
    brdro_pipe.adversary(workdir=tmp_path / "work", seed=3, **QUICK)
    stored = brdro_pipe.load_result(workdir=tmp_path / "work").arrays
    validation = {"X_val": X[600:], "y_val": y[600:], "attributes_val": place[600:]}
    model = BRDROClassifier(random_state=3, **QUICK).fit(X[:600], y[:600], **validation)
    assert np.array_equal(model.predict(X), stored["predictions"])
    np.testing.assert_allclose(model.sample_weight_, 600 * stored["weight"], rtol=1e-3)


def test_a_search_routes_attributes_through_a_pipeline(shortcut):
    X, y, place = shortcut(400, 0.9, 3)
    frame, names = pd.DataFrame(X).add_prefix("x"), np.array(["no", "yes"])[y]
    known = pd.Series(np.where(np.arange(400) % 2, np.array(["land", "water"])[place], None))
    with config_context(enable_metadata_routing=True):
        steps = make_pipeline(StandardScaler(), BRDROClassifier(**QUICK).set_fit_request(attributes=True))
        search = GridSearchCV(
            steps, {"brdroclassifier__beta": np.logspace(-2, 0, 2)}, cv=2, error_score="raise"
        )
        search.fit(frame, names, attributes=known)
    assert search.best_estimator_[-1].groups_used_ == "selection"
    assert (search.predict(frame) == names).mean() > 0.8


def test_a_pipeline_transforms_the_validation_rows_into_sparse_ones(shortcut):
    X, y, _ = shortcut(600, 0.9, 4)
    codes = X.round().clip(-2, 2)
    with config_context(enable_metadata_routing=True):
        last = BRDROClassifier(**QUICK).set_fit_request(X_val=True, y_val=True)
        steps = Pipeline(
            [("encode", OneHotEncoder(handle_unknown="ignore")), ("fit", last)], transform_input=["X_val"]
        )
        steps.fit(codes[:400], y[:400], X_val=codes[400:], y_val=y[400:])
    assert not last.validation_mask_.any() and steps.score(codes, y) > 0.8


def test_keeps_small_differences_between_large_values(shortcut):
    X, y, _ = shortcut(400, 0.9, 5)
    far = X.astype(np.float64) + 1.7e9
    assert BRDROClassifier(**QUICK).fit(far, y).score(far, y) > 0.8


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"kind": "l3"}, {}, "kind"),
        ({"validation_fraction": 0}, {}, "validation_fraction"),
        ({}, {"attributes": [0, 1]}, "attributes for 2 of 40"),
        ({}, {"y_val": [0]}, "both X_val and y_val"),
        ({}, {"X_val": np.zeros((1, 6)), "y_val": [7]}, "class that y lacks"),
    ],
)
def test_refuses_mistakes(shortcut, settings, given, message):
    with pytest.raises(UserError, match=message):
        BRDROClassifier(**settings).fit(*shortcut(40, 0.9, 6)[:2], **given)
