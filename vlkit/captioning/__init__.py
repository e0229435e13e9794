"""Relation-aware captioning: ORT, ASFA and AORA, search, and the `Captioner`."""
