"""From a trained captioner to sentences: search, and the writers around it."""
