"""Still images, read as the grey pixels that a viewer shows."""

import re
import warnings
from os import PathLike
from pathlib import Path

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from eyestream.producers.decode.folders import list_files
from eyestream.shared.errors import InputError
from eyestream.shared.options import MAX_SIDE

SUFFIXES = re.compile(r"\.(avif|bmp|gif|hei[cf]|hif|jpe?g|p[gp]m|png|tiff?|webp)", re.IGNORECASE)
# Pillow knows formats that start outside programs, so it is held to those of SUFFIXES.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")
# White in a deep image: floats end at 1, and cameras put 8, 10 or 12 bits in 16-bit files.
WHITES = (1, 255, 1023, 4095, 65535)

# Pillow warns of odd metadata, and of sizes that are refused here anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")
# Only the photo itself is wanted, not the thumbnails, depth maps and gain maps that come with it.
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def list_images(folder: str | PathLike[str]) -> list[Path]:
    """The images in a folder and below it, in natural order, without hidden files."""
    return list_files(Path(folder), SUFFIXES).files


def read_image(path: str | PathLike[str]) -> NDArray[np.uint8]:
    """An image as (height, width) grey, upright, with white behind what is transparent."""
    return _read(path, "L")


def read_colour_image(path: str | PathLike[str]) -> NDArray[np.uint8]:
    """The same as (height, width, 3) RGB."""
    return _read(path, "RGB")


def _read(path: str | PathLike[str], mode: str) -> NDArray[np.uint8]:
    too_large = f"larger than the limit of {MAX_SIDE} pixels a side; reduce it"
    try:
        with (
            Path(path).open("rb") as file,  # Given a name, Pillow maps a rotated TIFF wrongly.
            Image.open(file, formats=FORMATS) as image,
        ):
            if max(image.size) > MAX_SIDE:
                raise InputError(f"{path}: {image.width}x{image.height} is {too_large}")
            image.draft(mode, None)  # A JPEG holds its grey, which saves decoding the colours.
            ImageOps.exif_transpose(image, in_place=True)
            flat = _flattened(image)
            return np.array(flat if flat.mode == mode else flat.convert(mode))
    except Image.DecompressionBombError:
        raise InputError(f"{path}: {too_large}") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: not an image in a known format ({', '.join(FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or f"the image is damaged ({error})"
        raise InputError(f"{path}: {cause}") from None


def _flattened(image: Image.Image) -> Image.Image:
    """The image with eight bits a channel and no transparency."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        deep = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
        peak = float(deep.max())
        white = next((white for white in WHITES if peak <= white), peak)
        return Image.fromarray(np.asarray(np.rint(deep * (255 / white)), np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image
