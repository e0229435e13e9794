"""Running a small causal language model fast. Both heads use it."""
