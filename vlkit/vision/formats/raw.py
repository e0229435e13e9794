"""Camera RAW files, developed by LibRaw. Most are TIFFs whose first picture is a thumbnail."""

from typing import IO

from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import TiffImageFile
lazy import rawpy

from vlkit.errors import ImageError


def is_thumbnail(page: TiffImageFile) -> bool:
    return bool(page.tag_v2.get(Base.NewSubfileType, 0) & 1)


def holds_raw(image: TiffImageFile) -> bool:
    return Base.DNGVersion in image.tag_v2 or (is_thumbnail(image) and Base.SubIFDs in image.tag_v2)


def develop(file: IO[bytes], min_side: int | None) -> Image.Image | None:
    """The photo, upright and in sRGB, or None if LibRaw does not know the file."""
    file.seek(0)
    try:
        raw = rawpy.imread(file)  # type: ignore[arg-type]
    except rawpy.LibRawError:
        return None
    with raw:
        width, height = raw.sizes.width, raw.sizes.height
        if Image.MAX_IMAGE_PIXELS and width * height > 2 * Image.MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        halve = min_side is not None and min(width, height) >= 2 * min_side
        try:
            return Image.fromarray(raw.postprocess(use_camera_wb=True, half_size=halve).squeeze())
        except rawpy.LibRawError as error:
            raise ImageError("the RAW data is damaged, or too new for LibRaw") from error
