"""Camelyon17 (Bandi et al.): tumours in tissue patches, tested at a hospital that training never saw."""

from brdro_pipe.cache.rows import Grouping
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.locate import Layout
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.data.wilds_adapter import open_wilds

LAYOUT = Layout(["camelyon17_v1.0"], ["metadata.csv"], "patches/patient_*_node_*/*.png")
HOSPITALS, SLIDES = 5, 50


def load(settings: DataSettings, seed: int) -> Data:
    source = open_wilds("camelyon17", "Camelyon17Dataset", LAYOUT, settings)
    return source.image_data(
        source.dataset._input_array,
        classes=["normal", "tumor"],
        attributes={"hospital": list(map(str, range(HOSPITALS))), "slide": list(map(str, range(SLIDES)))},
        grouping=Grouping(scored=["slide"], by_label=False, training=["hospital"], select_by_average=True),
    )
