"""The only code that imports Locust: its options and users, adapters for its runners, and its web UI."""

# Locust patches the standard library for gevent, which must come before anything imports `ssl`.
import locust  # noqa: F401
