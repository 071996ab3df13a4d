"""The summary of a run, and its views."""
