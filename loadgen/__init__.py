"""A load tester for MCP servers. Importing this package loads nothing heavy and patches nothing."""

__version__ = "0.1.0"
