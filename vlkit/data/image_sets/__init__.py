"""The images of a data set, undecoded, so that vlkit's own loader reads them."""
