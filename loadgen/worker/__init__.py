"""Makes the load: pacers, virtual users, their sessions, and preflight."""
