"""What the loop needs to know of a thing that is trained."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Objective(nn.Module, ABC):
    """Holds a model and its numbered examples. The loop trains the parameters that need grad."""

    @abstractmethod
    def __len__(self) -> int:
        """Examples in an epoch."""

    def epoch(self, generator: torch.Generator) -> list[int]:
        """The examples of one epoch, in the order to train on them."""
        return torch.randperm(len(self), generator=generator).tolist()

    def weight(self, examples: Sequence[int]) -> float:
        """How many terms (tokens, say) the loss of these examples adds up."""
        return len(examples)

    def cost(self, example: int) -> float:
        """About how long it takes, beside the other examples."""
        return 0

    @abstractmethod
    def forward(self, examples: Sequence[int]) -> Tensor:
        """The summed loss. Sums, unlike means, do not depend on how a batch is split."""

    def validate(self) -> float | None:
        """A score to maximise, the same in every process, or None without validation data."""
        return None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
