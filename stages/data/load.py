"""The one entry to every source of labelled rows."""

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import DataSettings
from brdro_pipe.stages.data.folders import load_folder
from brdro_pipe.stages.data.named import load_named
from brdro_pipe.stages.data.noise import with_label_noise
from brdro_pipe.stages.data.types import Data
from brdro_pipe.stages.data.user_table import load_table

COLUMN_ROLES = ("label", "attributes", "text", "image", "split", "exclude")


def load_data(settings: DataSettings, seed: int) -> Data:
    if (settings.dataset is None) == (settings.data is None):
        raise UserError("The rows need one source.", "Give either --dataset NAME or --data PATH.")
    if settings.data is not None:
        path = settings.data.expanduser().absolute()
        data = (load_folder if path.is_dir() else load_table)(path, settings, seed)
    elif given := [f"--{role}" for role in COLUMN_ROLES if getattr(settings, role)]:
        raise UserError(
            f"A named data set has its own columns, so {given[0]} has no effect.", "Leave it out."
        )
    else:
        data = load_named(settings, seed)
    return with_label_noise(data, settings.label_noise, seed)
