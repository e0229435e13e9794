from vlkit.metrics.modules.reference_metric import ReferenceMetric


class Bleu(ReferenceMetric):
    """BLEU-1 to 4, as pycocoevalcap computes it."""

    keys = ("bleu1", "bleu2", "bleu3", "bleu4")
