"""A training run's `--output`: the model, and in `run/` the recipe and what resuming needs."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlkit.errors import DataError, explain
from vlkit.loading.model_folder import BUNDLED, write_json
from vlkit.storage import SCRATCH_FILES, atomic, companion
from vlkit.storage.fingerprint import difference, files_of, fingerprint, own_config
from vlkit.storage.guard import Guard

TRACKERS = "vlkit"  # their project, and so their folder in `run/`

_NOT_OURS = "was not written by vlkit, and is never replaced; move it, or choose another --output"


class RunFolder:
    """Used by the main process alone.

    `run/recipe.json` holds the run's fingerprint, and names the stages and the model files that
    were written. Nothing else in the folder is replaced or deleted.
    """

    def __init__(self, output: Path) -> None:
        self.output, self.path = output, output / "run"
        self.guard = Guard()
        self._record_file, self._staging = self.path / "recipe.json", self.path / ".model"
        self._record: dict[str, Any] = {}

    def claim(self, parts: Mapping[str, Any], resume: bool, overwrite: bool) -> None:
        if self.output.exists() and not self.output.is_dir():
            raise DataError(f"{self.output} is a file, not a folder")
        self.output.mkdir(parents=True, exist_ok=True)
        self.guard.lock(self.path, str(self.output))
        self.guard.reads(files_of(parts))
        self._record = before = self._read_record()
        # 0.5.0 listed no stages, and named each after its table in the recipe.
        stages = before.get("stages", before.get("recipe", []))
        checkpoints = [path for name in stages if (path := self.checkpoint(name)).exists()]
        beside = {*os.listdir(self.output)} - {self.path.name, companion(self.path, "lock").name}
        # A run that failed before its first checkpoint left nothing worth keeping.
        if (beside or checkpoints) and not (overwrite or (resume and before)):
            remedy = "it has no run to resume, so add" if resume else "add --resume to go on, or"
            raise DataError(f"{self.output} is not empty; {remedy} --overwrite")
        # The files of this run's model are known only at its end, but the usual ones can be seen.
        usual = {path.name for path in BUNDLED.glob("*/*") if path.suffix != ".md"}
        self._allow(sorted(usual))
        # The earlier model's other files are deleted at the end, so none may be an input.
        self.guard.writes((self.output / n for n in before.get("model") or []), lambda path: None)

        now = fingerprint(parts)
        if not overwrite and (checkpoints or own_config(self.output)):
            if "stages" not in before:
                raise self._refusal(
                    "vlkit 0.5.0 or older began it, and kept no record of its photos or its "
                    "starting model; finish it with that version"
                )
            self._compare(now)
        else:
            for path in checkpoints:
                path.unlink()
            if before.get("recipe", {}).get("trackers"):
                shutil.rmtree(self.path / TRACKERS, ignore_errors=True)
            self._record = now | {"stages": [], "model": before.get("model")}
        self.path.mkdir(exist_ok=True)
        for path in self.path.glob(SCRATCH_FILES):  # a checkpoint that a kill cut short
            path.unlink()
        self._write()

    def depend_on(self, name: str, value: Any) -> None:
        if name in self._record and any(map(os.path.exists, self._checkpoints())):
            self._compare({name: value})
        self._write(**{name: value})

    def checkpoint(self, stage: str) -> Path:
        return self.path / f"{stage}.pt"

    def begin(self, stage: str) -> None:
        if stage not in self._record["stages"]:
            self.guard.writes([self.checkpoint(stage)], lambda path: _NOT_OURS)
            self._write(stages=[*self._record["stages"], stage])

    def publish(self, save: Callable[[Path], None]) -> None:
        """An earlier model stays whole until the new one is all on the disk."""
        shutil.rmtree(self._staging, ignore_errors=True)
        try:
            self._staging.mkdir()
            save(self._staging)
            staged = (path for path in self._staging.rglob("*") if path.is_file())
            names = sorted(path.relative_to(self._staging).as_posix() for path in staged)
            self._allow(names)
            earlier = self._record["model"] or []
            self._write(model=sorted({*earlier, *names}))
            for name in sorted(names, key="config.json".__eq__):  # the config makes it a model
                (self.output / name).parent.mkdir(parents=True, exist_ok=True)
                with atomic(self.output / name) as scratch:
                    shutil.move(self._staging / name, scratch)
            for name in {*earlier} - {*names}:
                if (self.output / name).resolve().is_relative_to(self.output.resolve()):
                    (self.output / name).unlink(missing_ok=True)
            self._write(model=names)
        except OSError as error:
            cause = f"cannot save the model in {self.output}: {explain(error)}"
            raise DataError(f"{cause}; mend that, and --resume saves it") from error
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _allow(self, names: Iterable[str]) -> None:
        """With no list, as when `run/` was deleted, the config tells whose model this is."""
        listed, is_own = self._record.get("model"), own_config(self.output) is not None

        def refusal(path: Path) -> str | None:
            name = path.relative_to(self.output).as_posix()
            is_ours = is_own if listed is None or name == "config.json" else name in listed
            return None if is_ours else _NOT_OURS

        self.guard.writes((self.output / name for name in names), refusal)

    def _read_record(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            record = json.loads(self._record_file.read_bytes())
            if isinstance(record, dict) and isinstance(record.get("data"), str):
                if isinstance(record.get("recipe"), dict) and "start_from" in record["recipe"]:
                    return record
        if os.path.lexists(self.path):
            if not self.path.is_dir() or {*self.path.iterdir()} - {*self.path.glob(SCRATCH_FILES)}:
                raise DataError(f"{self.path} {_NOT_OURS}")
        return {}

    def _checkpoints(self) -> list[Path]:
        return [self.checkpoint(stage) for stage in self._record["stages"]]

    def _compare(self, now: dict[str, Any]) -> None:
        if cause := difference({name: self._record.get(name) for name in now}, now):
            raise self._refusal(f"its {cause}")

    def _refusal(self, cause: str) -> DataError:
        return DataError(f"cannot resume {self.output}: {cause}; --overwrite starts anew")

    def _write(self, **changes: Any) -> None:
        self._record |= changes
        write_json(self._record_file, self._record)
