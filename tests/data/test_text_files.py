import os

import pytest

from vlkit.data.text_files import decode_lines


@pytest.mark.parametrize(
    "mark, encoding", [("", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_a_line_is_given_without_waiting_for_the_next(mark, encoding):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # so that waiting fails, and does not hang
    with open(reading, "rb") as stream, open(writing, "wb", buffering=0) as sender:
        lines = decode_lines(stream)
        for sent, expected in [(mark + "\n", ""), ("上 é\r\n", "上 é"), ("x\n", "x")]:
            sender.write(sent.encode(encoding))
            assert next(lines) == expected
