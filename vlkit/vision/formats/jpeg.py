"""Telling a whole JPEG that lacks its end marker, as phone panoramas do, from half of one."""

import hashlib
import io
import os
import re
from typing import IO

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from vlkit.errors import ImageError

_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not an escaped byte, a restart or padding
_NEXT_SCAN = re.compile(rb"\xff[\xc4\xda\xdb\xdd][\x00\x01]")  # or a table for it, with a length


def with_end_marker(file: IO[bytes]) -> IO[bytes]:
    """Pillow reads on into a video that follows the picture, and fails or shows it as pixels."""
    file.seek(-2, os.SEEK_END)
    if file.read() == _END:
        return file
    file.seek(0)
    JpegImageFile(file)  # reads as far as the first scan
    start = file.tell()
    file.seek(0)
    data = file.read()
    if (video := data.find(b"ftyp", start)) > 0 and data[video - 4 : video - 1] == b"\0\0\0":
        data = data[: video - 4]
    while (marker := _MARKER.search(data, start)) and _NEXT_SCAN.match(data, marker.start()):
        start = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    if marker and marker[0] == _END:
        return file
    data = data[: marker.start()] if marker else data
    # A broken download may be padded with zeros, which would decode as pixels too.
    picture = data[: len(data.rstrip(b"\0")) + 8].rstrip(b"\xff")
    if start >= len(picture) or _pixels(picture, b"\x00") != _pixels(picture, b"\xa5"):
        raise ImageError("the file is truncated")
    return io.BytesIO(picture + _END)


def _pixels(picture: bytes, filler: bytes) -> bytes:
    """A picture is whole if the bytes that follow it make no difference to its pixels."""
    more = b"".join(filler * 64 + bytes([0xFF, restart]) for restart in range(0xD0, 0xD8))
    image = Image.open(io.BytesIO(picture + more + _END), formats=["JPEG"])
    return hashlib.sha256(image.tobytes()).digest()
