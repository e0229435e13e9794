"""Training the captioner that has a word-level decoder."""
