"""Pixels that Pillow cannot decode or would clip: JPEG XL, and more than eight bits a channel."""

from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy import imagecodecs

from vlkit.errors import ImageError


def decode(file: IO[bytes], codec: Literal["jpegxl", "tiff"]) -> Image.Image:
    """The first frame, by imagecodecs."""
    # It cannot tell the size beforehand, but it refuses a buffer that is too small. The part of the
    # buffer that is never written takes no memory.
    limit = Image.MAX_IMAGE_PIXELS
    buffer = np.empty(2 * limit * 3, np.uint8).data if limit else None
    file.seek(0)
    content, profile = file.read(), None
    try:
        values = getattr(imagecodecs, f"{codec}_decode")(content, index=0, out=buffer)
        if codec == "jpegxl":  # libjxl's profile for HDR also maps its tones to a plain screen's
            profile = imagecodecs.jpegxl_info(content)["iccprofile"]
    except (RuntimeError, ValueError, IndexError) as error:
        if "buffer is smaller" in str(error):
            raise Image.DecompressionBombError from error
        kind = "TIFF" if codec == "tiff" else "JPEG XL"
        raise ImageError(f"the {kind} file is damaged or cut short") from error
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:  # a plane for each colour
        values = np.moveaxis(values, 0, 2)
    if values.ndim == 3 and values.shape[2] > 4:
        raise ImageError(f"the image has {values.shape[2]} channels, and at most 4 are read")
    image = Image.fromarray(to_eight_bits(values))
    image.info["icc_profile"] = profile
    return image


def to_eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Pillow's own conversion clips at 255, which turns a 16-bit picture white."""
    if values.dtype == np.uint8:
        return values
    is_16_bit = values.dtype.kind == "u" and values.itemsize == 2
    white = 65535.0 if is_16_bit else _white_level(values)
    return np.nan_to_num(values * np.float32(255 / white)).clip(0, 255).round().astype(np.uint8)


def _white_level(values: NDArray[Any]) -> float:
    """Other pixels state no range. A usual one must fit them, but for overshoot and hot pixels."""
    lit = values[np.isfinite(values) & (values > 0)]
    peak = float(np.quantile(lit, 0.999, method="lower")) if lit.size else 1.0
    return next((top for top in (1.0, 255.0, 65535.0) if top / 8 < peak <= top * 1.25), peak)
