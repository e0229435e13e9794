"""The CRDG: finding mentions, and describing what each refers to."""
