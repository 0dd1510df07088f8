"""FMoW (Christie et al.): land use from satellites, tested on later years and grouped by region."""

from brdro_pipe.cache.rows import Grouping
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.locate import Layout
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.data.wilds_adapter import open_wilds

LAYOUT = Layout(["fmow_v1.1"], ["rgb_metadata.csv", "country_code_mapping.csv"], "images/rgb_img_*.png")


def load(settings: DataSettings, seed: int) -> Data:
    source = open_wilds("fmow", "FMoWDataset", LAYOUT, settings)
    dataset = source.dataset
    return source.image_data(
        # Files are numbered by CSV row, and wilds drops the sequestered rows.
        [f"images/rgb_img_{row}.png" for row in dataset.full_idxs],
        classes=list(dataset.category_to_idx),
        attributes={
            name: [str(value) for value in dataset.metadata_map[name]] for name in ("region", "year")
        },
        grouping=Grouping(scored=["region"], by_label=False, skipped_values=["Other"], training=["year"]),
    )
