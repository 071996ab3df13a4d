"""The summary of a run, and how it is stored."""
