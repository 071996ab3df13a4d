"""The search for the knee."""
