"""Models that need no library of architectures: their weights, and a config of what they read."""

from dataclasses import asdict
from pathlib import Path

from torch import nn

from brdro_pipe.stages.data.encoding import MAX_DEVIATIONS
from brdro_pipe.stages.export.files import Loading, write_model
from brdro_pipe.stages.saved import SavedModel
from brdro_pipe.stages.training.networks import cnn
from brdro_pipe.stages.training.pixels import SquareCrop


def write_linear(saved: SavedModel, folder: Path) -> Loading:
    head = saved.head()
    write_model(folder, {"0.weight": head.weight, "0.bias": head.bias}, {"classes": saved.rows().class_names})
    return {"format": "numpy", "table": False}


def write_mlp(saved: SavedModel, folder: Path) -> Loading:
    network = saved.network()
    layers = nn.Sequential(*(each for each in network.modules() if isinstance(each, nn.Linear)))
    columns = network.details["encoder"]
    write_model(folder, layers.state_dict(), {"classes": saved.rows().class_names, "columns": columns})
    return {"format": "numpy", "table": bool(columns), "limit": MAX_DEVIATIONS}


def write_cnn(saved: SavedModel, folder: Path) -> Loading:
    network = saved.network()
    _normalise, *layers = network.body.children()
    write_model(
        folder, nn.Sequential(*layers, network.head).state_dict(), {"classes": saved.rows().class_names}
    )
    crop = SquareCrop.asked_for(network.settings) or SquareCrop(cnn.DEFAULT_SIDE)
    return {"format": "torch", "crop": asdict(crop), "channels": cnn.CHANNELS, "grid": cnn.GRID}


def write_own(saved: SavedModel, folder: Path) -> Loading:
    names, state = saved.own_state()
    write_model(folder, state, {"classes": saved.rows().class_names, "final_layer": names})
    return {"format": "state_dict"}
