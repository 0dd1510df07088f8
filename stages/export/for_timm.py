"""A folder that `timm.create_model("local-dir:...")` loads, with its class names and preprocessing."""

import math
from pathlib import Path
from typing import Any

import timm
import torch

from brdro_pipe.stages.export.files import Loading, check_agreement, write_model
from brdro_pipe.stages.saved import SavedModel
from brdro_pipe.stages.training.networks.timm_images import build
from brdro_pipe.stages.training.pixels import SquareCrop


@torch.no_grad()
def write(saved: SavedModel, folder: Path) -> Loading:
    network, classes = saved.network().eval(), saved.rows().class_names
    details, crop = network.details, SquareCrop.asked_for(network.settings)
    state, body = build(details, num_classes=len(classes)).state_dict(), network.body.state_dict()
    # What the body lacks is the classifier. A distilled model has two, and averages them.
    for name in state.keys() - body.keys():
        if state[name].ndim > 1 and state[name].numel() == network.head.weight.numel():
            state[name] = network.head.weight.view_as(state[name])
            state[name.removesuffix("weight") + "bias"] = network.head.bias
    preprocessing = timm.data.resolve_data_config(pretrained_cfg=details["preprocessing"])
    channels = preprocessing["input_size"][0]
    preprocessing |= _as_timm(crop, channels) if crop else {}
    config = {
        "architecture": details["architecture"],
        "num_classes": len(classes),
        "label_names": classes,
        "model_args": details["arguments"],
        "pretrained_cfg": details["preprocessing"] | preprocessing,
    }
    write_model(folder, state | body, config)
    probe = torch.randn(2, *preprocessing["input_size"], generator=torch.Generator().manual_seed(0))
    loaded = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    check_agreement(network.head(network.features({"pixels": probe})), loaded(probe), "timm")
    return {"format": "timm", "precrop": crop and crop.precrop, "grey": channels == 1}


def _as_timm(crop: SquareCrop, channels: int) -> dict[str, Any]:
    side = crop.resize or crop.size
    # timm divides by this share and rounds down, which must give `side` back.
    share = crop.size / side
    share = share if math.floor(crop.size / share) == side else math.nextafter(share, 0)
    size = [channels, crop.size, crop.size]
    return {"input_size": size, "interpolation": "bilinear", "crop_mode": "squash", "crop_pct": share}
