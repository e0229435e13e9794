"""Scoring captions."""

from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from benchmarks.speed.timing import compare
from vlkit.data.captions import read_captions
from vlkit.metrics import tokenizer
from vlkit.metrics.captions import score_captions


def time_scoring(path: Path) -> None:
    images = [image.captions for image in read_captions(path) if len(image.captions) == 5][:5000]
    predictions, references = [own[0] for own in images], [own[1:] for own in images]

    def ours() -> None:
        tokenizer._split.cache_clear()
        score_captions(predictions, references)

    def theirs() -> None:
        gold, written = (
            PTBTokenizer().tokenize(
                {n: [{"caption": c} for c in own] for n, own in enumerate(side)}
            )
            for side in (references, [[text] for text in predictions])
        )
        for scorer in (Bleu(), Rouge(), Cider()):
            scorer.compute_score(gold, written)

    compare(f"Scoring {len(images):,} raw captions", "pycocoevalcap", ours, theirs)
