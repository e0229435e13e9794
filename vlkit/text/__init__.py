"""The shared text layer: cleaning, words, the vocabulary, and the backbone's text encoder."""
