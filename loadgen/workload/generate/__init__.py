"""Arguments generated from a schema."""
