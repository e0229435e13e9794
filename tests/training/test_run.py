import json
import shutil
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch

from tests.samples import ROOT
from vlkit import DataError
from vlkit.training.loop import Schedule
from vlkit.training.objective import Objective
from vlkit.training.processes import join_processes
from vlkit.training.run import Recipe, Run, RunOptions

CONFIG = '{"vlkit": "captioner", "format_version": 5}'


class Line(Objective):
    def __init__(self, files=("weights.bin",)):
        super().__init__()
        self.line, self.files = torch.nn.Linear(100, 100), files

    def __len__(self):
        return 4

    def forward(self, examples):
        return self.line(torch.ones(100)).square().sum()

    def save(self, folder):
        (folder / "config.json").write_text(CONFIG)
        for name in self.files:
            (folder / name).write_text(repr(self.line.weight.sum().item()))


def train(output, photos=("a",), files=("weights.bin",), recipe=None, **options):
    recipe = Recipe(**{"start_from": "scratch", "precision": "no"} | (recipe or {}))
    run = Run(recipe, RunOptions(output, device="cpu", **options), ["captions"])
    run.depends_on("photos", photos)
    model = Line(files)
    run.stage("main", model, Schedule(epochs=2, batch_size=2, learning_rate=0.1))
    run.finish([model])


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(output, cause, **options):
    before = snapshot(output)
    with pytest.raises(DataError, match=cause):
        train(output, **options)
    assert snapshot(output) == before


@pytest.mark.parametrize("name", ["config.json", "run/notes.txt", "run/recipe.json", "run"])
def test_overwriting_refuses_the_users_own_files_before_any_work(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"recipe": "soup"}')
    assert_refused(tmp_path, "not written by vlkit", overwrite=True)


def test_overwriting_replaces_what_vlkit_wrote_and_nothing_else(tmp_path):
    train(tmp_path, files=["weights.bin", "old.bin"])
    first = (tmp_path / "weights.bin").read_text()
    for name in (mine := ["notes.txt", "run/best.pt", "new.bin"]):
        (tmp_path / name).write_text("mine")
    train(tmp_path, recipe={"seed": 1}, overwrite=True)
    assert (tmp_path / "weights.bin").read_text() != first and not (tmp_path / "old.bin").exists()
    with pytest.raises(DataError, match="new.bin was not written by vlkit"):
        train(tmp_path, files=["new.bin"], overwrite=True)
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * 3


def test_a_model_whose_run_was_deleted_can_be_overwritten(tmp_path):
    train(tmp_path)
    first = (tmp_path / "weights.bin").read_text()
    shutil.rmtree(tmp_path / "run")
    assert_refused(tmp_path, "no run to resume", resume=True)
    train(tmp_path, recipe={"seed": 1}, overwrite=True)
    assert (tmp_path / "weights.bin").read_text() != first


def test_resuming_names_what_differs(tmp_path):
    train(start := tmp_path / "start", files=["words.json"])
    recipe = {"start_from": str(start)}
    train(output := tmp_path / "tuned", recipe=recipe)
    train(output, recipe=recipe, resume=True)
    assert_refused(output, "photos differed", photos=["b"], recipe=recipe, resume=True)
    assert_refused(output, "seed was 0, and is now 1", recipe=recipe | {"seed": 1}, resume=True)
    (start / "words.json").write_text("other")
    assert_refused(output, "starting model differed .*words.json", recipe=recipe, resume=True)


def test_the_starting_model_is_an_input(tmp_path):
    train(tmp_path)
    assert_refused(tmp_path, "also an input", recipe={"start_from": str(tmp_path)}, overwrite=True)


def test_an_input_is_not_deleted_with_the_earlier_model_which_may_lie_among_the_data(tmp_path):
    train(output := tmp_path / "model", files=["weights.bin", "old.bin"])
    assert_refused(output, "old.bin is also an input", inputs=[output / "old.bin"], overwrite=True)
    train(output, inputs=[tmp_path], overwrite=True)


def test_a_run_of_version_0_5_is_refused_with_the_reason_and_can_be_overwritten(tmp_path):
    (tmp_path / "run").mkdir()
    record = {"recipe": {"start_from": "scratch", "main": {"epochs": 2}}, "data": "0" * 64}
    (tmp_path / "run" / "recipe.json").write_text(json.dumps(record))
    (tmp_path / "run" / "main.pt").write_text("days of work")
    assert_refused(tmp_path, "0.5.0", resume=True)
    train(tmp_path, overwrite=True)


def test_a_second_training_is_refused_and_a_killed_one_blocks_nothing(tmp_path):
    script = (
        "import sys, pathlib; from vlkit.storage.guard import Guard; guard = Guard();"
        "guard.lock(pathlib.Path(sys.argv[1]), ''); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "run"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, cwd=ROOT) as first:
        first.stdout.readline()
        assert_refused(tmp_path, "another run is writing", overwrite=True)
        first.kill()
    errors = []

    def meanwhile(report):
        if report.step == 3:
            errors.append(
                subprocess.run(command, input=b"\n", capture_output=True, cwd=ROOT).stderr
            )

    train(tmp_path, report=meanwhile)
    assert b"another run is writing" in errors[0] and not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("size", [0, 10, 60_000])
def test_a_truncated_checkpoint_is_named(tmp_path, size):
    train(tmp_path)
    whole = (tmp_path / "weights.bin").read_text()
    (path := tmp_path / "run" / "main.pt").write_bytes(path.read_bytes()[:size])
    assert_refused(tmp_path, "main.pt is truncated", resume=True)
    path.unlink()
    train(tmp_path, resume=True)
    assert (tmp_path / "weights.bin").read_text() == whole


def test_a_disk_that_fills_up_is_named_with_the_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(report):
        if report.step == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))

    try:
        with pytest.raises(OSError, match="File too large") as caught:
            train(tmp_path / "broken", report=fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(tmp_path / "broken" / "run" / "main.pt")
    train(tmp_path / "broken", resume=True)
    train(tmp_path / "whole")
    assert len({(tmp_path / n / "weights.bin").read_text() for n in ("broken", "whole")}) == 1


def test_a_disk_that_is_full_is_named_before_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**9, free=999))
    with pytest.raises(DataError, match="main.pt: no space left"):
        train(tmp_path, report=lambda report: pytest.fail("work began"))


def test_a_model_that_cannot_be_saved_leaves_the_old_one_whole(tmp_path):
    train(tmp_path)
    first = (tmp_path / "weights.bin").read_text()
    with pytest.raises(DataError, match="cannot save the model"):
        train(tmp_path, files=["weights.bin", "no/folder"], recipe={"seed": 1}, overwrite=True)
    assert (tmp_path / "weights.bin").read_text() == first


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
def test_sharded_training_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setenv(f"ACCELERATE_USE_{name.upper()}", "true")
    assert_refused(tmp_path, name)


def test_processes_wait_a_day_for_each_other(monkeypatch):
    def note(backend, timeout=timedelta(minutes=10), **_):
        raise InterruptedError(timeout)

    place = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "RANK": 0, "LOCAL_RANK": 0, "MASTER_PORT": 1}
    for name, value in (place | {"OMP_NUM_THREADS": 1}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(torch.distributed, "init_process_group", note)
    monkeypatch.setattr("accelerate.state.PartialState._shared_state", {})
    with pytest.raises(InterruptedError) as caught:
        join_processes("cpu")
    assert caught.value.args[0] >= timedelta(days=1)
