import numpy as np
import pytest

import brdro_pipe
from brdro_pipe.stages.methods.registry import find_method, method_names


def fitted(work):
    """All that each result of stages two and three chose, apart from its predictions for test rows."""
    models = {}
    for entry in brdro_pipe.status(workdir=work)["results"][1:]:
        result = brdro_pipe.load_result(entry["id"], workdir=work)
        del result.arrays["predictions"]
        models[entry["stage"], entry["method"], result.summary.get("solver")] = (
            result.summary["params"],
            result.arrays,
        )
    return models


def fit_all(arrays, work, methods):
    np.savez(work.with_suffix(".npz"), **arrays)
    brdro_pipe.import_features(work.with_suffix(".npz"), workdir=work)
    brdro_pipe.head(methods, workdir=work)
    brdro_pipe.adversary(workdir=work)
    brdro_pipe.adversary(workdir=work, kind="vib", solver="online", beta=0.1)
    return fitted(work)


def test_no_method_on_the_cache_sees_test_rows_or_groups_that_it_does_not_claim(arrays, tmp_path):
    before = fit_all(arrays, tmp_path / "clean", "all")
    random, test, train = np.random.default_rng(1), arrays["split"] == 2, arrays["split"] == 0
    for name in ("features", "labels", "attributes"):
        arrays[name][test] = random.permutation(arrays[name][test])
    arrays["features"][test] *= 7
    grouped = [name for name in method_names() if find_method(name).needs_groups == "training"]
    for key, model in fit_all(arrays, tmp_path / "test", grouped).items():
        np.testing.assert_equal(model, before[key])

    arrays["attributes"][train] = random.permutation(arrays["attributes"][train])
    for key, model in fit_all(arrays, tmp_path / "train", "all").items():
        assert np.array_equal(model[1]["head_weight"], before[key][1]["head_weight"]) == (
            key[1] not in grouped
        ), key


def test_no_network_sees_test_rows_or_training_attributes(table, frame, tmp_path):
    def fit(work):
        frame.to_csv(table["data"], index=False)
        brdro_pipe.run(workdir=work, **table)
        brdro_pipe.retrain("brdro-vib", workdir=work)
        return fitted(work), brdro_pipe.load_result(workdir=work).summary["params"]

    before = fit(tmp_path / "clean")
    random, test, train = np.random.default_rng(1), frame["part"] == "test", frame["part"] == "train"
    frame.loc[test, "x0"] *= 100
    frame.loc[test, "bird"] = random.permutation(frame.loc[test, "bird"])
    frame.loc[train, "place"] = random.permutation(frame.loc[train, "place"])
    np.testing.assert_equal(fit(tmp_path / "scrambled"), before)


def test_selection_without_groups_ignores_every_attribute(arrays, tmp_path):
    def fit(name, **options):
        np.savez(tmp_path / f"{name}.npz", **arrays)
        brdro_pipe.import_features(tmp_path / f"{name}.npz", workdir=tmp_path / name)
        assert brdro_pipe.adversary(workdir=tmp_path / name, **options)["results"][0]["groups_used"] == "none"
        return fitted(tmp_path / name)

    ignoring = fit("known", select="no-groups")
    del arrays["attributes"]
    np.testing.assert_equal(fit("unknown"), ignoring)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_number_of_workers_changes_nothing(photos, tmp_path):
    for workers in (0, 3):
        brdro_pipe.extract(workdir=tmp_path / str(workers), workers=workers, augment=True, **photos)
    alone, shared = (brdro_pipe.load_snapshot(workdir=tmp_path / name) for name in "03")
    np.testing.assert_array_equal(alone.features, shared.features)
