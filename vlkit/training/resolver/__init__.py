"""Training a resolver."""
