"""Typed requests: a small model reads them off a turn, and plain code runs them."""
