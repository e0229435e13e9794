"""`vlkit serve`: both heads behind HTTP. Needs the `serve` extra."""
