from statistics import mean
from typing import Any

import evaluate
from datasets import Features, Value

from vlkit.metrics.image_text import DEFAULT_JUDGE, match_captions


class ImageTextMatch(evaluate.Metric):
    """How well each caption fits its image, given as a path, by a frozen image-text model."""

    def _info(self) -> evaluate.MetricInfo:
        features = Features({"predictions": Value("string"), "images": Value("string")})
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)

    def _compute(
        self, predictions: list[str], images: list[str], judge: str = DEFAULT_JUDGE
    ) -> dict[str, Any]:
        cosine, found = match_captions(predictions, images, judge)
        return {"match": mean(cosine), "recall_at_1": mean(found), "per_image": {"match": cosine}}
