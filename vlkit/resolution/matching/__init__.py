"""Matching what a mention says against the candidate images."""
