from vlkit.metrics.modules.reference_metric import ReferenceMetric


class CiderD(ReferenceMetric):
    """CIDEr-D, as pycocoevalcap computes it."""

    keys = ("cider_d",)
