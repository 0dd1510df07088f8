"""Finds, checks and decodes image files."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from brdro_pipe.configs.errors import UserError
from brdro_pipe.configs.limits import MAX_PIXELS
from brdro_pipe.stages.data.types import Images

# Not all that Pillow knows: it hands EPS files to Ghostscript, which runs them.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")

# Pillow's own limit is lower, and would refuse images that ours allows.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def read_image(source: Path | np.ndarray, upright: bool, least: int | None = None) -> Image.Image:
    """The image in RGB as a viewer shows it, turned by its EXIF orientation if `upright`.

    With `least`, a JPEG may be shrunk to sides of no fewer pixels, which decodes much faster.
    """
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    try:
        return _decode(source, upright, least)
    except Exception as error:
        raise _unreadable([_describe(source, error)]) from error


def check_images(images: Images) -> None:
    """Names every unreadable or oversized file in one error."""
    if isinstance(images.sources, np.ndarray):
        return

    def fault(path: Path) -> str | None:
        try:
            _decode(path, images.upright, least=1)  # a JPEG is still read to its end
        except Exception as error:  # Pillow's decoders raise many types on a damaged file
            return _describe(path, error)
        return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = [found for found in pool.map(fault, dict.fromkeys(images.sources)) if found]
    if faults:
        raise _unreadable(faults)


def _decode(path: Path, upright: bool, least: int | None) -> Image.Image:
    with Image.open(path, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if least:
            image.draft(None, (least, least))
        image.load()
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        white = 1 if image.mode == "F" else 65535
        pixels = np.asarray(image, np.float32)
        if not (pixels.min() >= 0 and pixels.max() <= white):
            raise ValueError(f"its pixels lie outside 0 to {white}")
        image = Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:  # dropping alpha would reveal whatever colour it hides
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _describe(path: Path, error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"{path}: over the limit of {MAX_PIXELS:,} pixels"
    if isinstance(error, Image.UnidentifiedImageError):
        return f"{path}: not an image in a known format ({', '.join(FORMATS)})"
    return f"{path}: {getattr(error, 'strerror', None) or error}"


def _unreadable(faults: list[str]) -> UserError:
    listed = "".join(f"\n  {fault}" for fault in faults)
    return UserError(f"{len(faults):,} image file(s) cannot be read:{listed}\nReplace or remove them.")
