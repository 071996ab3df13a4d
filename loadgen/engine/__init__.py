"""The only code that imports Locust: options, users, pacers, the conductor and its messages."""
