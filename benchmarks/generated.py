"""Feature files of any size, with a shortcut in them."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

FACTORS = 128
BLOCK_ROWS = 4096
AGREEMENT = 0.95  # of the attribute with the label's parity, on training rows


@dataclass(frozen=True)
class Shape:
    train: int
    val: int
    test: int
    width: int
    classes: int = 2


def write_features(path: Path, shape: Shape) -> None:
    """An `.npz` in float16, written a block at a time.

    Rows mix factors of falling variance, as a network's features do. The attribute is louder than the class.
    """
    generator = torch.Generator().manual_seed(0)
    split = torch.arange(3).repeat_interleave(torch.tensor([shape.train, shape.val, shape.test]))
    labels = torch.randint(shape.classes, split.shape, generator=generator)
    differs = torch.rand(split.shape, generator=generator) > torch.where(split == 0, AGREEMENT, 0.5)
    attributes = (labels + differs) % 2
    mixing = (
        torch.randn(FACTORS, shape.width, generator=generator) / torch.arange(1, FACTORS + 1).sqrt()[:, None]
    )
    centres = torch.randn(shape.classes, FACTORS, generator=generator) * (0.2 if shape.classes == 2 else 0.35)
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in {"labels": labels, "split": split, "attributes": attributes}.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, array.numpy())
        with archive.open("features.npy", "w", force_zip64=True) as file:
            header = {"descr": "<f2", "fortran_order": False, "shape": (len(labels), shape.width)}
            np.lib.format.write_array_header_1_0(file, header)
            for own, attribute in zip(labels.split(BLOCK_ROWS), attributes.split(BLOCK_ROWS), strict=True):
                factors = torch.randn(len(own), FACTORS, generator=generator) + centres[own]
                factors[:, 0] += 5 * attribute
                noise = torch.randn(len(own), shape.width, generator=generator)
                file.write(noise.addmm_(factors, mixing).half().numpy().data)
