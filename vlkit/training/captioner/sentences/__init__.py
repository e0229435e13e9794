"""Training the captioner that has a language model."""
