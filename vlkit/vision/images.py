"""The one image loader: any common file becomes upright sRGB pixels, as a viewer shows it."""

import hashlib
import io
import os
import stat
from contextlib import suppress
from pathlib import PurePath
from typing import IO

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import PREFIXES, TiffImageFile

from vlkit.errors import ImageError, explain
from vlkit.vision.files import RAW_SUFFIXES
from vlkit.vision.formats import arrays, jpeg, png, raw

ImageSource = str | os.PathLike[str] | bytes | Image.Image

pillow_heif.register_heif_opener()
# Pillow reads more, but some of the rest (EPS) run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")


class Unavailable(bytes):
    """Stands among images for one that could not be fetched, and fails in its turn."""

    cause: str

    def __new__(cls, cause: str) -> Unavailable:
        self = super().__new__(cls)
        self.cause = cause
        return self


def open_image(source: ImageSource, min_side: int | None = None) -> Image.Image:
    """Decode an image. With `min_side`, a large one may shrink until its short side nears that."""
    try:
        if isinstance(source, Image.Image):
            return _as_displayed(source.copy(), min_side)
        with _open_binary(source) as file:
            image = _identify(file, path_of(source), min_side)
            if min_side:
                image.draft(None, (min_side, min_side))  # a JPEG then decodes at 1/2 to 1/8 size
            image.load()
            return _as_displayed(image, min_side)
    except ImageError:
        raise
    except Exception as error:  # decoders raise all kinds of errors on damaged files
        raise ImageError(_cause(error)) from error


def _identify(file: IO[bytes], path: str | None, min_side: int | None) -> Image.Image:
    """The picture itself: never its thumbnail, nor what follows it in the file."""
    start = file.read(8)
    if start.startswith(_JPEG_XL):
        return arrays.decode(file, "jpegxl")
    image = None
    with suppress(UnidentifiedImageError):
        image = Image.open(file, formats=_FORMATS)
    if isinstance(image, PngImageFile):
        return png.with_deep_colour_key(image, file)
    if image and image.format in ("JPEG", "MPO"):
        whole = jpeg.with_end_marker(file)
        return image if whole is file else Image.open(whole, formats=["JPEG"])
    if image and not isinstance(image, TiffImageFile):
        return image

    is_tiff = start.startswith(tuple(PREFIXES))
    is_raw = PurePath(path or "").suffix.lower() in RAW_SUFFIXES
    if isinstance(image, TiffImageFile) and not (is_raw := is_raw or raw.holds_raw(image)):
        pages = ImageSequence.Iterator(image)  # it moves `image` itself from page to page
        return next((image for _ in pages if not raw.is_thumbnail(image)), image)
    if (is_raw or is_tiff or path is None) and (photo := raw.develop(file, min_side)):
        return photo
    if is_raw:
        raise ImageError("not a RAW photo that LibRaw can develop")
    if is_tiff:  # such as colour in floats
        return arrays.decode(file, "tiff")
    raise ImageError("not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC, JPEG XL or RAW image")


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
    if isinstance(source, Unavailable):
        raise ImageError(source.cause)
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
    if "MAX_TEXT" in str(error):
        return "the PNG's text is over the limit of 64 MiB"
    if isinstance(error, Image.DecompressionBombError):
        return f"the image is over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    if "truncated" in str(error).lower():
        return "the file is truncated"
    return explain(error)


def _as_displayed(image: Image.Image, min_side: int | None) -> Image.Image:
    if 0 in image.size:
        raise ImageError("the image has no pixels")
    image.load()
    # Pillow turns the pixels first. What can fail is parsing a damaged block, or writing it back.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    gamma = 0 if profile or "srgb" in image.info else image.info.get("gamma", 0)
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
    image = png.with_gamma(image.convert("RGB"), gamma)
    image.info = {}  # applied above, and must not be applied again
    return image


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    grey = arrays.to_eight_bits(values)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
