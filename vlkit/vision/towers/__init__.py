"""Each backbone family's image tower, and the preprocessing that goes with it."""
