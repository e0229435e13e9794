"""The blocks of docs/server.md that call a server."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.samples import PHOTOS, ROOT

PROGRAMS = {
    "bash": ["bash", "-euo", "pipefail", "-c"],
    "py": [sys.executable, "-c"],
    "js": ["node", "--input-type=module", "-e"],
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_example_works(kind, serve):
    if not shutil.which(needed := "curl" if kind == "bash" else PROGRAMS[kind][0]):
        pytest.skip(f"there is no {needed} on the PATH")
    page, client = (ROOT / "docs" / "server.md").read_text("utf-8"), serve(PHOTOS)
    (code,) = re.findall(rf"```{kind}\n(.*?)```", page, re.S)
    command = [*PROGRAMS[kind], code.replace("http://127.0.0.1:8000", client.url)]
    output = subprocess.check_output(command, cwd=ROOT, text=True, timeout=60)
    assert "caption" in output and "mentions" in output and "error" not in output
    assert not client.service.chats.live  # it deleted its chat
