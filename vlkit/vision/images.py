"""The one image loader: any common file becomes upright sRGB pixels, as a viewer shows it."""

import hashlib
import io
import os
import stat
from contextlib import suppress

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from vlkit.errors import ImageError, explain

ImageSource = str | os.PathLike[str] | bytes | Image.Image

pillow_heif.register_heif_opener()
# Pillow reads more, but some of the rest (EPS) run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")


def open_image(source: ImageSource, min_side: int | None = None) -> Image.Image:
    """Decode an image. With `min_side`, a large one may shrink until its short side nears that."""
    try:
        if isinstance(source, Image.Image):
            return _as_displayed(source.copy(), min_side)
        with _open_binary(source) as file:
            image = Image.open(file, formats=_FORMATS)
            if min_side:
                image.draft(None, (min_side, min_side))  # a JPEG then decodes at 1/2 to 1/8 size
            image.load()
            return _as_displayed(image, min_side)
    except ImageError:
        raise
    except Exception as error:  # decoders raise all kinds of errors on damaged files
        raise ImageError(_cause(error)) from error


def path_of(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def content_hash(source: ImageSource) -> str:
    """Names an image by what it holds, so that renaming keeps its features and editing does not."""
    if isinstance(source, Image.Image):
        image = open_image(source)
        return hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
    try:
        with _open_binary(source) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ImageError(_cause(error)) from error


def _open_binary(source: str | os.PathLike[str] | bytes) -> io.BytesIO | io.BufferedReader:
    if not isinstance(source, str | os.PathLike | bytes):
        raise ImageError(f"expected a path, bytes or a PIL image, not {type(source).__name__}")
    if isinstance(source, bytes):
        size = len(source)
    else:
        info = os.stat(source)
        if not (stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode)):
            raise ImageError("not a regular file")  # reading a pipe could wait for ever
        size = info.st_size
    if size == 0:
        raise ImageError("the file is empty")
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image"
    if isinstance(error, Image.DecompressionBombError):
        return f"the image is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    if "truncated" in str(error).lower():
        return "the file is truncated"
    return explain(error)


def _as_displayed(image: Image.Image, min_side: int | None) -> Image.Image:
    if 0 in image.size:
        raise ImageError("the image has no pixels")
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        colours = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(colours, mask=colours)
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if min_side and (factor := min(image.size) // min_side) > 1:
        image = image.reduce(factor)
    if profile:
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            image = converted or image
    image = image.convert("RGB")
    image.info = {}  # applied above, and must not be applied again
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit pixels come with no stated range
        peak = float(np.nanmax(values))
        white = next((top for top in (1.0, 255.0, 65535.0) if peak <= top), peak)
    grey = np.nan_to_num(values * np.float32(255 / white)).clip(0, 255).round().astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
