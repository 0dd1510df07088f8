"""CelebA (Liu et al.): blond hair, grouped by the attribute `Male`."""

import pandas as pd

from brdro_pipe.cache.rows import Grouping
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.locate import Layout
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.data.wilds_adapter import open_wilds

ATTRIBUTES, PARTITION = "list_attr_celeba.csv", "list_eval_partition.csv"
LAYOUT = Layout(["celebA_v1.0"], [ATTRIBUTES, PARTITION], "img_align_celeba/*.jpg")


def load(settings: DataSettings, seed: int) -> Data:
    source = open_wilds("celebA", "CelebADataset", LAYOUT, settings)
    names = list(source.dataset._input_array)
    # wilds pairs the two files by position, so another order would silently give other splits.
    if pd.read_csv(source.folder / PARTITION).iloc[:, 0].tolist() != names:
        raise UserError(
            f"{ATTRIBUTES} and {PARTITION} in {source.folder} do not list the same images in the same order.",
            "Sort both by image_id, or fetch them again.",
        )
    return source.image_data(
        [f"img_align_celeba/{name}" for name in names],
        classes=["not blond", "blond"],
        attributes={"male": ["no", "yes"]},
        grouping=Grouping(),
    )
