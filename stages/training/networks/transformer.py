"""Any transformers model for text or images, with its own preprocessing."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
import transformers
from PIL import Image
from torch import nn

from brdro_pipe.cache.atomic import write_bytes
from brdro_pipe.cache.layout import BACKBONE
from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.types import Data, Images, Inputs, Texts, Tokens
from brdro_pipe.stages.training.feeds import Feed, Tensors, TokenFeed
from brdro_pipe.stages.training.hardware import Hardware
from brdro_pipe.stages.training.networks.base import Network
from brdro_pipe.stages.training.networks.checkpoints import Checkpoint, as_classes
from brdro_pipe.stages.training.pixels import ImageFeed, Normalise, SquareCrop

# By what the features are: the input of a classifier's last layer, or the mean over a text's tokens.
MODELS = {
    "image": "AutoModelForImageClassification",
    "text": "AutoModelForSequenceClassification",
    "mean": "AutoModel",
}
CLASSIFIERS = ("SequenceClassification", "ImageClassification")
NO_CODE = {"trust_remote_code": False}
DEFAULT_TOKENS = 512
TEXTS_AT_ONCE = 4096


@dataclass(frozen=True)
class OwnProcessing:
    processor: Any

    def __call__(self, image: Image.Image) -> np.ndarray:
        return self.processor(image, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0).numpy()


class Transformer(Network):
    family = "transformers"
    body: Any

    @classmethod
    def create(cls, settings: TrainSettings, data: Data, checkpoint: Checkpoint) -> Self:
        classifies = any(name.endswith(CLASSIFIERS) for name in checkpoint.config.get("architectures") or [])
        # A classifier's extra layers start at random, and would scramble a frozen encoder's features.
        text_task = "text" if classifies or settings.epochs else "mean"
        task = "image" if isinstance(data.inputs, Images) else text_task
        classes, weights = data.rows.class_names, settings.pretrained
        network, last = cls._build(settings, len(classes), {"task": task}, checkpoint.name, weights)
        if classifies and weights and last is not None:
            outputs = [str(name) for _, name in sorted(network.config.id2label.items())]
            network.adopt_head(last, as_classes(outputs, classes), classes)
        if task == "image" and settings.image_size:
            # A model of one fixed size refuses another here, before any work is done.
            with torch.no_grad():
                network.eval().features(
                    {"pixels": torch.zeros(1, 3, settings.image_size, settings.image_size)}
                )
        return network

    @classmethod
    def restore(cls, settings: TrainSettings, classes: int, details: dict[str, Any], folder: Path) -> Self:
        return cls._build(settings, classes, details, str(folder / BACKBONE), weights=False)[0]

    @classmethod
    def _build(
        cls, settings: TrainSettings, classes: int, details: dict[str, Any], source: str, weights: bool
    ) -> tuple[Self, nn.Linear | None]:
        """Also gives the final layer that was taken out of the model."""
        # It would list the layers that are new, which is as meant.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        task, last = details["task"], None
        auto = getattr(transformers, MODELS[task])
        config = transformers.AutoConfig.from_pretrained(source, **NO_CODE)
        _check_reads(config, task, settings.backbone)
        reader = transformers.AutoImageProcessor if task == "image" else transformers.AutoTokenizer
        processor = reader.from_pretrained(source, **NO_CODE)
        if task != "image":
            # From a folder without a tokenizer, transformers makes one that knows no word.
            if len(processor) <= len(processor.all_special_ids):
                raise UserError(
                    f"{source} has no tokenizer.", "Save it there, with `tokenizer.save_pretrained`."
                )
            processor.pad_token = processor.pad_token or processor.eos_token
            config.pad_token_id = processor.pad_token_id
        if weights:
            # On a GPU, its kernels would be code fetched from the hub.
            model = auto.from_pretrained(
                source, config=config, dtype=torch.float32, use_kernels=False, **NO_CODE
            )
        else:
            model = auto.from_config(config, dtype=torch.float32, **NO_CODE)
        if task != "mean":
            name, last = [pair for pair in model.named_modules() if isinstance(pair[1], nn.Linear)][-1]
            model.set_submodule(name, nn.Identity())
            details = details | {"final_layer": name, "has_bias": last.bias is not None}
        width = config.hidden_size if last is None else last.in_features
        return cls(model, width, classes, settings, details, processor), last

    def __init__(
        self,
        model: Any,
        width: int,
        classes: int,
        settings: TrainSettings,
        details: dict[str, Any],
        processor: Any,
    ) -> None:
        super().__init__(model, width, classes, settings, details)
        self.processor, self.config = processor, model.config
        if details["task"] == "image":
            self.normalise = Normalise(*pixel_statistics(processor))

    @property
    def max_tokens(self) -> int:
        limit = min(self.processor.model_max_length, getattr(self.config, "max_position_embeddings", 10**6))
        return min(limit, self.settings.max_tokens or DEFAULT_TOKENS)

    def describe(self, folder: Path) -> None:
        super().describe(folder)
        with TemporaryDirectory() as aside:
            self.config.save_pretrained(aside)
            self.processor.save_pretrained(aside)
            for path in Path(aside).glob("*.*"):
                write_bytes(folder / BACKBONE / path.name, path.read_bytes())

    def feed(self, inputs: Inputs) -> Feed:
        reads_images = self.details["task"] == "image"
        if reads_images and isinstance(inputs, Images):
            return ImageFeed(
                inputs, SquareCrop.asked_for(self.settings) or OwnProcessing(self.processor), self.settings
            )
        if not reads_images and isinstance(inputs, Texts):
            return self._tokenised(inputs)
        if not reads_images and isinstance(inputs, Tokens):
            return self._pretokenised(inputs)
        raise self.wrong_inputs(inputs)

    def features(self, batch: Tensors) -> torch.Tensor:
        if self.details["task"] == "image":
            return self.body(pixel_values=self.normalise(batch["pixels"])).logits
        if self.details["task"] == "text":
            return self.body(**batch).logits
        encoder = self.body.get_submodule("encoder" if self.config.is_encoder_decoder else "")
        mask = batch["attention_mask"][:, None].float()
        states = encoder(**batch).last_hidden_state
        return (states * mask.mT).sum(1) / mask.sum(2).clamp(min=1)

    def inference_rows(self, hardware: Hardware) -> int:
        if self.details["task"] == "image":
            return super().inference_rows(hardware)
        return 2**15 if hardware.device.type == "cuda" else 512 * max(2, torch.get_num_threads())

    def _tokenised(self, texts: Texts) -> Feed:
        tokens: dict[str, list[np.ndarray]] = {}
        for start in range(0, len(texts.columns[0]), TEXTS_AT_ONCE):
            columns = (column[start : start + TEXTS_AT_ONCE] for column in texts.columns)
            encoded = self.processor(
                *columns, truncation=True, max_length=self.max_tokens, return_attention_mask=False
            )
            for name, rows in encoded.items():
                tokens.setdefault(name, []).extend(np.array(row, np.int32) for row in rows)
        return TokenFeed(
            tokens, np.array([len(row) for row in tokens["input_ids"]]), self.config.pad_token_id
        )

    def _pretokenised(self, tokens: Tokens) -> Feed:
        arrays = dict(tokens.arrays)
        lengths = arrays.pop("attention_mask").sum(1, dtype=np.int64)
        # Every row opens with the vocabulary's own start token.
        if arrays["input_ids"][0, 0] != self.processor.cls_token_id or arrays["input_ids"].max() >= len(
            self.processor
        ):
            raise UserError(
                f"These rows were tokenised with a vocabulary other than that of {self.settings.backbone}.",
                "Use a backbone with BERT's uncased vocabulary, or the raw text.",
            )
        used = {name: arrays[name] for name in arrays if name in self.processor.model_input_names}
        return TokenFeed(used, np.minimum(lengths, self.max_tokens), self.config.pad_token_id)


def _check_reads(config: Any, task: str, backbone: str) -> None:
    if task == "image" and type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise UserError(
            f"The backbone {backbone} cannot read images.", "Choose an image model as --backbone."
        )
    if task != "image" and not hasattr(config.get_text_config(), "vocab_size"):
        raise UserError(f"The backbone {backbone} cannot read texts or tables.", "Leave --backbone out.")


def pixel_statistics(processor: Any) -> tuple[list[float], list[float]]:
    """The mean and deviation of each channel that the processor takes out, of pixels from 0 to 1."""
    normalises = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalises else (0.0, 1.0)
    return np.broadcast_to(mean, 3).tolist(), np.broadcast_to(std, 3).tolist()
