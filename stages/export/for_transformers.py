"""A folder that transformers' Auto classes load, with its class names and preprocessing."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import nn

from brdro_pipe.stages.export.files import Loading, check_agreement, write_tensors
from brdro_pipe.stages.saved import SavedModel
from brdro_pipe.stages.training.feeds import Tensors
from brdro_pipe.stages.training.networks.transformer import MODELS, Transformer, pixel_statistics
from brdro_pipe.stages.training.pixels import SquareCrop

HEAD = "head.safetensors"


@torch.no_grad()
def write(saved: SavedModel, folder: Path) -> Loading:
    network, classes = saved.network().eval(), saved.rows().class_names
    assert isinstance(network, Transformer)
    task, crop = network.details["task"], SquareCrop.asked_for(network.settings)
    network.config.id2label = dict(enumerate(classes))
    network.config.label2id = {name: position for position, name in enumerate(classes)}
    network.config.problem_type = "single_label_classification"
    processor = _image_processor(network, crop) if task == "image" else _tokenizer(network)
    processor.save_pretrained(folder)
    whole = task != "mean" and _write_classifier(network, _probe(processor, task), folder)
    if not whole:
        # Saved as a bare encoder, so that nothing takes it for a classifier and predicts otherwise.
        network.body.base_model.save_pretrained(folder)
        write_tensors(folder / HEAD, network.head.state_dict())
    for path in folder.glob("*.safetensors"):  # they come readable by their owner alone
        path.chmod((folder / "config.json").stat().st_mode)
    return {
        "format": "transformers",
        "task": task,
        "auto": MODELS[task],
        "head_file": None if whole else HEAD,
        "final_layer": network.details.get("final_layer"),
        "crop": asdict(crop) if crop and task == "image" else None,
        "encoder_decoder": network.config.is_encoder_decoder,
    }


def _write_classifier(network: Transformer, probe: Tensors, folder: Path) -> bool:
    """Puts the head back in the model. False, with nothing written, if its bias has no place there."""
    model, head = network.body, network.head
    expected = head(model(**probe).logits)
    layer = nn.Linear(head.in_features, head.out_features, bias=network.details.get("has_bias", True))
    layer.load_state_dict({name: head.get_parameter(name) for name in layer.state_dict()})
    if layer.bias is None and not _move_bias_into_norm(model, head):
        return False
    model.set_submodule(network.details["final_layer"], layer)
    model.save_pretrained(folder)
    loaded = getattr(transformers, MODELS[network.details["task"]]).from_pretrained(folder)
    check_agreement(expected, loaded(**probe).logits, "transformers")
    return True


def _move_bias_into_norm(model: Any, head: nn.Linear) -> bool:
    """A decoder's classifier has no bias, but shifting its last layer norm can have the same effect."""
    norms = [each for each in model.base_model.children() if isinstance(each, nn.LayerNorm)]
    if not norms or norms[-1].bias is None or len(norms[-1].bias) != head.in_features:
        return False
    # Only the differences between classes count.
    weight, bias = ((part - part.mean(0)).double() for part in (head.weight, head.bias))
    shift = torch.linalg.pinv(weight, rtol=1e-5) @ bias
    # The norm's outputs are near 1, and a far greater shift would round them away.
    if shift.abs().max() > 1e3 or not torch.allclose(weight @ shift, bias, atol=1e-5):
        return False
    norms[-1].bias.add_(shift.float())
    return True


def _tokenizer(network: Transformer) -> Any:
    tokenizer = network.processor
    tokenizer.model_max_length = network.max_tokens
    tokenizer.init_kwargs["padding_side"] = tokenizer.padding_side = "right"
    return tokenizer


def _image_processor(network: Transformer, crop: SquareCrop | None) -> Any:
    if crop is None:
        return network.processor
    mean, std = pixel_statistics(network.processor)
    return transformers.BitImageProcessor(
        size=dict.fromkeys(["height", "width"], crop.resize or crop.size),
        crop_size=dict.fromkeys(["height", "width"], crop.size),
        resample=Image.Resampling.BILINEAR,
        image_mean=mean,
        image_std=std,
    )


def _probe(processor: Any, task: str) -> Tensors:
    example = Image.radial_gradient("L").convert("RGB") if task == "image" else "A few words to try it on."
    return processor([example], return_tensors="pt", **({} if task == "image" else {"truncation": True}))
