"""Bounded checks of a server: its concurrency, streams, recovery and security. They need a gevent-patched process."""
