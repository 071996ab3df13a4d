"""OAuth for HTTP sessions."""
