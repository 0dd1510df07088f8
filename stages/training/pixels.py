"""Batches of images: decoding, augmentation and geometry."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import nn

from brdro_pipe.configs.settings import TrainSettings
from brdro_pipe.stages.data.images import read_image
from brdro_pipe.stages.data.types import Images
from brdro_pipe.stages.training.feeds import Feed, Tensors
from brdro_pipe.stages.training.hardware import Hardware

# From an image to pixels [height, width, 3]: uint8, or floats that are already normalised.
Prepare = Callable[[Image.Image], np.ndarray]


@dataclass(frozen=True)
class SquareCrop:
    """The published recipes' geometry: centre crop, resize to a square, centre crop again."""

    size: int
    precrop: int | None = None
    resize: int | None = None

    @classmethod
    def asked_for(cls, train: TrainSettings) -> "SquareCrop | None":
        return cls(train.image_size, train.precrop, train.resize) if train.image_size else None

    def __call__(self, image: Image.Image) -> np.ndarray:
        image = _centre(image, self.precrop) if self.precrop else image
        side = self.resize or self.size
        return np.asarray(_centre(image.resize((side, side), Image.Resampling.BILINEAR), self.size))


class ImageFeed(Feed):
    def __init__(self, images: Images, prepare: Prepare, train: TrainSettings) -> None:
        self.images, self.prepare, self.augment = images, prepare, train.augment
        self.decodes = isinstance(images.sources, list)

    def load(self, positions: np.ndarray, draw: int | None) -> Tensors:
        pixels = []
        for row in positions:
            image = read_image(self.images.sources[row], self.images.upright)
            if self.augment and draw is not None:
                image = _crop_and_flip(image, np.random.default_rng([draw, row]))
            pixels.append(self.prepare(image))
        # The permutation is free, and leaves the batch channels-last.
        return {"pixels": torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2)}

    def batches(
        self, batches: Sequence[np.ndarray], hardware: Hardware, draw: int | None = None
    ) -> Iterator[Tensors]:
        """On a CPU, decoding takes turns with the network, whose threads all wait when one is interrupted."""
        if hardware.device.type != "cpu" or not (self.decodes and hardware.workers):
            yield from super().batches(batches, hardware, draw)
            return
        turn = 2 * hardware.workers
        with ThreadPoolExecutor(hardware.workers) as pool:  # Pillow works without the interpreter's lock
            for start in range(0, len(batches), turn):
                yield from list(pool.map(partial(self.load, draw=draw), batches[start : start + turn]))


class Normalise(nn.Module):
    """Runs on the device, so that images travel there as bytes."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels if pixels.is_floating_point() else pixels.float().sub_(self.mean).div_(self.std)


def _centre(image: Image.Image, side: int) -> Image.Image:
    left, top = (round((length - side) / 2) for length in image.size)
    return image.crop((left, top, left + side, top + side))


def _crop_and_flip(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Keeps 70 to 100% of the area, stretched by at most 4/3."""
    area, stretch = random.uniform(0.7, 1), (4 / 3) ** random.uniform(-1, 1)
    kept = np.minimum(1, np.sqrt([area * stretch, area / stretch])) * image.size
    corner = random.uniform(0, 1, 2) * (image.size - kept)
    left, top, right, bottom = map(int, (*np.floor(corner), *np.ceil(corner + kept)))
    image = image.crop((left, top, right, bottom))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
