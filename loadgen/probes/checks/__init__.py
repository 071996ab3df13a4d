"""The probes themselves: each takes the server and returns a verdict."""
