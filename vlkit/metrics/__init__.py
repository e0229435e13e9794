"""Caption, description, retrieval and span metrics."""
