"""The trained parts of a captioner: from regions and names to the next token."""
