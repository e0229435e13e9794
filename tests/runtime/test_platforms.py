import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from vlkit.vision.regions import grid_cells


class LikeAnAppleGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        if "adaptive_avg_pool" in function.__name__:
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes")
        return function(*arguments, **options or {})


@pytest.mark.parametrize("grid, cells", [((14, 14), (6, 6)), ((12, 23), (6, 6)), ((2, 7), (2, 6))])
def test_grid_cells_need_no_pooling_that_apple_gpus_lack(grid, cells):
    patches = torch.randn(2, 5, *grid, generator=torch.Generator().manual_seed(0))
    with LikeAnAppleGpu(), torch.autocast("cpu"):
        features, _ = grid_cells(patches, 40)
    torch.testing.assert_close(features, F.adaptive_avg_pool2d(patches, cells).flatten(2).mT)


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize("system, folder", [("Windows_NT", "Scripts"), ("", "bin")])
def test_the_makefile_finds_the_programs_of_a_virtual_environment(system, folder, tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(Path(__file__).parents[2] / name, tmp_path)
    command = ["make", "--dry-run", f"OS={system}", "demo", "test", "lint"]
    plan = subprocess.check_output(
        command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, text=True
    )
    programs = [line.split()[0] for line in plan.splitlines() if line.startswith(".venv/")]
    assert {program.rpartition("/")[0] for program in programs} == {f".venv/{folder}"}
