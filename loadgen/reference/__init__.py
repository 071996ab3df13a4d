"""The reference server, on the official SDK. Always its own process."""
