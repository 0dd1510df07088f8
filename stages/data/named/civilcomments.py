"""CivilComments (Borkan et al.): toxic comments, grouped by each of eight identities that they mention."""

from brdro_pipe.cache.rows import Grouping
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.locate import Layout
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.data.wilds_adapter import open_wilds

LAYOUT = Layout(["civilcomments_v1.0"], ["all_data_with_identities.csv"])


def load(settings: DataSettings, seed: int) -> Data:
    source = open_wilds("civilcomments", "CivilCommentsDataset", LAYOUT, settings)
    identities = source.dataset._identity_vars
    return source.text_data(
        source.dataset._text_array,
        column="comment_text",
        classes=["non-toxic", "toxic"],
        attributes={name: ["no", "yes"] for name in [*identities, "identity_any"]},
        grouping=Grouping(scored=identities, skipped_values=["no"], training=["identity_any"], pairs=True),
    )
