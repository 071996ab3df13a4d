"""A run's live figures, for Prometheus."""
