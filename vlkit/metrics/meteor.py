"""METEOR 1.5 as papers report it. That means its Java program, which pycocoevalcap ships."""

import shutil
from collections.abc import Sequence
from functools import cache
from typing import Any

from vlkit.errors import DataError
from vlkit.metrics.tokenizer import tokenize


@cache
def _scorer() -> Any:
    """Kept, since it takes ten seconds to start."""
    try:
        from pycocoevalcap.meteor.meteor import Meteor
    except ImportError as error:
        raise DataError("METEOR needs vlkit's `meteor` extra") from error
    if not shutil.which("java"):
        raise DataError("METEOR needs Java, and there is no `java` on the PATH")
    return Meteor()


def meteor(
    predictions: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[float, list[float]]:
    """The corpus score, and each image's."""

    def line(text: str) -> str:
        return " ".join(tokenize(text))

    corpus, each = _scorer().compute_score(
        {index: [line(text) for text in own] for index, own in enumerate(references)},
        {index: [line(text)] for index, text in enumerate(predictions)},
    )
    return float(corpus), list(each)
