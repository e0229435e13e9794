"""The one training loop: on a CPU, a GPU, or many of either, and resumable at any step."""

import errno
import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from pydantic import Field
from torch import Tensor

from vlkit.errors import DataError, explain
from vlkit.runtime.hardware import varying_lengths
from vlkit.settings import Settings
from vlkit.storage import atomic
from vlkit.training.objective import Objective
from vlkit.training.processes import from_main_process


class Schedule(Settings):
    epochs: int = Field(ge=0)
    batch_size: int = Field(ge=1)  # examples a step, over all processes together
    learning_rate: float = Field(gt=0)
    accumulation: int = Field(1, ge=1)  # parts that each process splits its share into
    warmup: float = Field(0.05, ge=0, le=1)  # share of the steps
    weight_decay: float = Field(0.05, ge=0)
    clip_norm: float = Field(1.0, gt=0)
    averaging: float = Field(0.0, ge=0, lt=1)  # decay of a moving average of the weights
    retention: float = Field(0.0, ge=0, lt=1)  # share of the starting weights in the result
    patience: int | None = Field(None, ge=1)  # epochs without a better score before stopping
    save_seconds: float = Field(120, ge=0)


@dataclass(frozen=True)
class Report:
    stage: str
    step: int
    steps: int
    loss: float | None = None
    score: float | None = None  # on the validation data, after an epoch


Reporter = Callable[[Report], None]
Weights = dict[str, Tensor]


@dataclass
class _State:
    step: int = 0
    average: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    scores: list[float] = field(default_factory=list)


def fit(
    objective: Objective,
    schedule: Schedule,
    accelerator: Accelerator,
    checkpoint: Path,
    seed: int = 0,
    report: Reporter = lambda report: None,
) -> float | None:
    """Train, going on from `checkpoint` if it exists.

    Leaves the weights of the best epoch in the objective and returns their score, or leaves the
    last weights where there is no validation data.
    """
    loop = _Loop(objective, schedule, accelerator, checkpoint, seed, report)
    try:
        with varying_lengths():
            return loop.run()
    finally:
        accelerator.unwrap_model(loop.model, keep_fp32_wrapper=False)
        accelerator.free_memory()
        objective.eval().zero_grad()


class _Loop:
    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        accelerator: Accelerator,
        checkpoint: Path,
        seed: int,
        report: Reporter,
    ) -> None:
        self.objective, self.schedule, self.accelerator = objective, schedule, accelerator
        self.checkpoint, self.seed, self.report = checkpoint, seed, report
        objective.to(accelerator.device)
        self.trained = {name: p for name, p in objective.named_parameters() if p.requires_grad}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.trained.values() if p.ndim > 1]},
            {"params": [p for p in self.trained.values() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
        )
        self.model, self.optimizer = accelerator.prepare(objective, optimizer)
        self.epoch_steps = math.ceil(len(objective) / schedule.batch_size)
        self.steps = schedule.epochs * self.epoch_steps
        self.start = self._copy() if schedule.retention else {}
        self.state = _State(average=self._copy() if schedule.averaging else {})
        if checkpoint.exists():
            self._resume()

    def run(self) -> float | None:
        state, size, saved = self.state, self.schedule.batch_size, time.monotonic()
        if state.step < self.steps and not self._stalled():
            from_main_process(self._check_room)
        while state.step < self.steps and not self._stalled():
            epoch, first = divmod(state.step, self.epoch_steps)
            order = self.objective.epoch(torch.Generator().manual_seed(self._seed(epoch)))
            self.model.train()
            for index in range(first, self.epoch_steps):
                loss = self._step(order[index * size : (index + 1) * size])
                state.step += 1
                self._report(loss=loss)
                ends_epoch = index + 1 == self.epoch_steps
                if ends_epoch:
                    self._validate()
                if ends_epoch or time.monotonic() - saved >= self.schedule.save_seconds:
                    self._save()
                    saved = time.monotonic()
        self._assign(state.best or self._result())
        return max(state.scores, default=None)

    def _step(self, batch: list[int]) -> float:
        accelerator, schedule = self.accelerator, self.schedule
        # Randomness follows from the step alone, so a resumed run needs no generator state.
        torch.manual_seed(self._seed(self.state.step, accelerator.process_index + 1))
        # DDP averages the processes' gradients, and we want their sum over the batch's weight.
        scale = accelerator.num_processes / self.objective.weight(batch)
        # Dealt out by cost, so that no process waits long for the others.
        by_cost = sorted(batch, key=self.objective.cost)
        own = by_cost[accelerator.process_index :: accelerator.num_processes]
        total = torch.zeros((), device=accelerator.device)
        parts = [own[start :: schedule.accumulation] for start in range(schedule.accumulation)]
        parts = [part for part in parts if part]
        # A process with nothing to do must still join in, so it runs one example for no weight.
        for part in parts or [batch[:1]]:
            is_last = not parts or part is parts[-1]
            with nullcontext() if is_last else accelerator.no_sync(self.model):
                loss = self.model(part) * (scale if parts else 0.0)
                accelerator.backward(loss)
            total += loss.detach()
        mean = accelerator.reduce(total, "mean").item()
        if not math.isfinite(mean):
            raise DataError(
                f"the loss is {mean} at step {self.state.step}; lower the learning rate"
            )

        for group in self.optimizer.param_groups:
            group["lr"] = schedule.learning_rate * self._rate()
        accelerator.clip_grad_norm_(list(self.trained.values()), schedule.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        # The average forgets quickly at first, or it would hold on to the untrained weights.
        decay = min(schedule.averaging, (1 + self.state.step) / (10 + self.state.step))
        for name, average in self.state.average.items():
            average.lerp_(self.trained[name].detach(), 1 - decay)
        return float(mean)

    def _rate(self) -> float:
        """A linear warm-up under a cosine decay."""
        step = self.state.step
        rising = min(1.0, (step + 1) / max(1.0, self.schedule.warmup * self.steps))
        return rising * (1 + math.cos(math.pi * step / self.steps)) / 2

    def _validate(self) -> None:
        self.model.eval()
        with self._using(self._result()), torch.no_grad(), self.accelerator.autocast():
            if (score := self.objective.validate()) is None:
                return
            # A few validation photos are soon all right, and the later of equals has learnt more.
            if score >= max(self.state.scores, default=-math.inf):
                self.state.best = self._copy()
        self.state.scores.append(score)
        self._report(score=score)

    def _result(self) -> Weights:
        """The weights to validate and to keep. Empty where those are the ones being trained."""
        if not self.start:
            return self.state.average
        own, share = self.state.average or self._copy(), self.schedule.retention
        return {name: own[name].lerp(start, share) for name, start in self.start.items()}

    def _stalled(self) -> bool:
        scores, patience = self.state.scores, self.schedule.patience
        return bool(patience and scores and len(scores) - 1 - np.argmax(scores) >= patience)

    def _report(self, **values: float) -> None:
        stage = self.checkpoint.stem
        self.accelerator.log({f"{stage}/{k}": v for k, v in values.items()}, self.state.step)
        if self.accelerator.is_main_process:
            self.report(Report(stage, self.state.step, self.steps, **values))

    def _seed(self, *place: int) -> int:
        return int(np.random.SeedSequence([self.seed, *place]).generate_state(1)[0])

    def _copy(self) -> Weights:
        return {name: parameter.detach().clone() for name, parameter in self.trained.items()}

    def _assign(self, weights: Weights) -> None:
        for name, value in weights.items():
            self.trained[name].detach().copy_(value)

    @contextmanager
    def _using(self, weights: Weights) -> Iterator[None]:
        own = self._copy() if weights else {}
        self._assign(weights)
        yield
        self._assign(own)

    def _check_room(self) -> None:
        """A checkpoint holds the weights, and Adam's two moments of each, at the least."""
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        needed = 3 * sum(parameter.nbytes for parameter in self.trained.values())
        disk = shutil.disk_usage(self.checkpoint.parent)
        if disk.total and disk.free < needed:  # some network drives report no size
            raise DataError(
                f"{self.checkpoint}: no space left on device: it takes {needed / 1e6:,.1f} MB or "
                f"more, and {disk.free / 1e6:,.1f} MB are free"
            )

    def _save(self) -> None:
        """Only what changes: `save_state` would write a frozen language model each time."""
        if not self.accelerator.is_main_process:
            return
        scaler = self.accelerator.scaler
        content = {
            "state": vars(self.state),
            "weights": {name: parameter.detach() for name, parameter in self.trained.items()},
            "optimizer": self.optimizer.state_dict(),
            "scaler": scaler.state_dict() if scaler else None,
        }
        with atomic(self.checkpoint) as scratch:
            try:
                torch.save(content, scratch)
            except RuntimeError as error:
                with scratch.open("ab") as file:  # torch hides the cause, and this meets it again
                    file.write(bytes(2**20))
                raise OSError(errno.EIO, explain(error)) from error

    def _resume(self) -> None:
        device = torch.empty(0, device=self.accelerator.device).device  # "cpu:0" is no location
        try:
            content: dict[str, Any] = torch.load(self.checkpoint, device, weights_only=True)
            self.state = _State(**content["state"])
            self._assign(content["weights"])
            self.optimizer.load_state_dict(content["optimizer"])
        except PermissionError, torch.OutOfMemoryError:  # these say nothing against the file
            raise
        except Exception as error:  # the zip reader and the unpickler raise all kinds
            raise DataError(
                f"{self.checkpoint} is truncated or damaged; delete it, and --resume trains "
                "that stage again"
            ) from error
        if self.accelerator.scaler and content["scaler"]:
            self.accelerator.scaler.load_state_dict(content["scaler"])
