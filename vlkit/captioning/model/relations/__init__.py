"""The relation-aware encoder: ORT, ASFA and AORA."""
