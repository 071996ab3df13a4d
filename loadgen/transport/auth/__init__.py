"""Credentials for HTTP sessions."""
