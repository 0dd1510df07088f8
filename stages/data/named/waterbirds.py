"""Waterbirds (Sagawa et al.): the kind of bird, against the background behind it."""

from brdro_pipe.cache.rows import Grouping
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.locate import Layout
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.data.wilds_adapter import open_wilds

LAYOUT = Layout(["waterbirds_v1.0", "waterbird_complete95_forest2water2"], ["metadata.csv"], "SPECIES/*.jpg")


def load(settings: DataSettings, seed: int) -> Data:
    source = open_wilds("waterbirds", "WaterbirdsDataset", LAYOUT, settings)
    return source.image_data(
        source.dataset._input_array,
        classes=["landbird", "waterbird"],
        attributes={"background": ["land", "water"]},
        grouping=Grouping(train_weighted=True),
    )
