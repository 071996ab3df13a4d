"""Self-contained HTML pages: a shell, its blocks and charts, and the report of a run."""
