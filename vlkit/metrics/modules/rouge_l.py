from vlkit.metrics.modules.reference_metric import ReferenceMetric


class RougeL(ReferenceMetric):
    """ROUGE-L, as pycocoevalcap computes it."""

    keys = ("rouge_l",)
