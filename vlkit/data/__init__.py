"""Caption and dialogue records, and readers of the formats and public data sets that hold them."""
