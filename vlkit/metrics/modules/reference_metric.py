"""What the `evaluate` modules that compare with references have in common."""

from abc import ABC, abstractmethod
from typing import Any

import evaluate
from datasets import Features, List, Value

from vlkit.metrics.captions import score_captions


class ReferenceMetric(evaluate.Metric, ABC):
    """Takes raw captions, and for each a list of references."""

    @property
    @abstractmethod
    def keys(self) -> tuple[str, ...]: ...

    def _info(self) -> evaluate.MetricInfo:
        features = Features({"predictions": Value("string"), "references": List(Value("string"))})
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, Any]:
        scores = score_captions(predictions, references)
        corpus, per_image = scores.corpus, scores.per_image
        return {k: corpus[k] for k in self.keys} | {
            "per_image": {k: per_image[k] for k in self.keys}
        }
