"""The only code that imports Locust: options, users, pacers, the conductor and its messages."""

# Locust patches the standard library for gevent, which must come before anything imports `ssl`.
import locust  # noqa: F401
