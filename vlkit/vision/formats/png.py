"""What a PNG says of its colours, and Pillow does not apply."""

from typing import IO

import numpy as np
from PIL import Image, PngImagePlugin

# Editors leave megabytes of compressed text. Pillow's limit on all of a file's text still holds.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)

_DISPLAY_GAMMA = 2.2


def with_deep_colour_key(image: PngImagePlugin.PngImageFile, file: IO[bytes]) -> Image.Image:
    """Pillow keeps the high byte of 16-bit RGB, and would compare it with the key's low byte."""
    if "transparency" not in image.info or image.tile[0].args != "RGB;16B":
        return image
    high = np.asarray(image)
    file.seek(0)
    again = PngImagePlugin.PngImageFile(file)
    again.tile = [again.tile[0]._replace(args="RGB;16L")]  # the other byte
    key = np.array(image.info.pop("transparency"))
    hidden = ((high == key >> 8) & (np.asarray(again) == key & 0xFF)).all(axis=2)
    image.putalpha(Image.fromarray(~hidden))
    return image


def with_gamma(image: Image.Image, gamma: float) -> Image.Image:
    """An RGB image, whose values are light to the power of `gamma`, as a display needs it."""
    if not gamma or abs(gamma * _DISPLAY_GAMMA - 1) < 0.05:  # libpng's threshold too
        return image
    return image.point(lambda value: round(255 * (value / 255) ** (1 / (gamma * _DISPLAY_GAMMA))))
