"""The same predictions, scored by this package and by wilds' own `eval`."""

import numpy as np
import pandas as pd
import pytest
import torch

from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.named import camelyon17, celeba, civilcomments, fmow, waterbirds
from brdro_pipe.stages.data.wilds_adapter import open_wilds
from brdro_pipe.stages.evaluation.metrics import score_splits

SETS = {
    "waterbirds": (waterbirds, "WaterbirdsDataset", "acc_wg"),
    "celebA": (celeba, "CelebADataset", "acc_wg"),
    "civilcomments": (civilcomments, "CivilCommentsDataset", "acc_wg"),
    "fmow": (fmow, "FMoWDataset", "acc_worst_region"),
    "camelyon17": (camelyon17, "Camelyon17Dataset", "acc_wg"),
}


def group_means(values, groups, count):
    """Stands in for the one function that wilds takes from torch_scatter."""
    sizes = torch.bincount(groups, minlength=count).float()
    return torch.bincount(groups, values, minlength=count) / sizes.clamp(min=1), sizes


@pytest.fixture
def both(miniatures, monkeypatch):
    def scores(name, seed, root=miniatures):
        """For each split, our scores and wilds' scores."""
        (module, class_name, _), settings = SETS[name], DataSettings(root=root)
        rows, theirs = (
            module.load(settings, 0).rows,
            open_wilds(name, class_name, module.LAYOUT, settings).dataset,
        )
        monkeypatch.setattr("wilds.common.metrics.metric.avg_over_groups", group_means)
        predictions = np.where(
            np.random.default_rng(seed).random(len(rows)) < 0.8, rows.labels, rows.labels == 0
        )
        ours = score_splits(rows, predictions)
        assert set(ours) == set(theirs.split_dict)
        for split, title in enumerate(rows.split_names):
            subset = theirs.get_subset(title)
            results, _ = subset.eval(
                torch.tensor(predictions[rows.of(split)]), subset.y_array, subset.metadata_array
            )
            yield ours[title], results

    return scores


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SETS)
def test_the_worst_group_the_average_and_every_group_are_wilds_own(name, seed, both):
    for ours, theirs in both(name, seed):
        assert ours["worst_group"] == pytest.approx(float(theirs[SETS[name][2]]))
        if name != "waterbirds":  # it has only the weighted average
            assert ours["average"] == pytest.approx(theirs["acc_avg"])
        keys = [
            key[6:] for key in theirs if key.startswith("count_") and "year" not in key and "Other" not in key
        ]
        expected = [(int(theirs[f"count_{key}"]), round(float(theirs[f"acc_{key}"]), 5)) for key in keys]
        found = [(group["n"], round(group["accuracy"], 5)) for group in ours["groups"].values() if group["n"]]
        assert sorted(found) == sorted(group for group in expected if group[0])


def test_waterbirds_weighted_average_is_wilds_own_given_the_real_training_counts(both, miniatures, tmp_path):
    """wilds has those counts built in, so the miniature's training rows are repeated up to them."""
    table = pd.read_csv(miniatures / "waterbirds_v1.0" / "metadata.csv")
    one_of_each = table[table["split"] == 0].groupby(["y", "place"], as_index=False).first()
    training = one_of_each.loc[one_of_each.index.repeat([3498, 184, 56, 1057])]
    pd.concat([training, table[table["split"] > 0]]).to_csv(tmp_path / "metadata.csv")
    for ours, theirs in both("waterbirds", 0, tmp_path):
        assert ours["train_weighted_average"] == pytest.approx(theirs["adj_acc_avg"])
    assert ours["train_weighted_average"] != pytest.approx(ours["average"])


def test_civilcomments_has_16_groups_and_the_papers_72(both):
    for ours, _ in both("civilcomments", 0):
        assert (len(ours["groups"]), len(ours["pair_groups"])) == (16, 72)
        assert ours["pair_groups"]["toxic, male=yes, LGBTQ=yes"]["n"] == 1
        assert ours["pair_groups"]["toxic, male=yes, white=yes"]["accuracy"] is None
        assert ours["worst_pair_group"] <= ours["worst_group"]
