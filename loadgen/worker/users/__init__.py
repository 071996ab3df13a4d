"""Virtual users, their sessions, and the calls that a Python task can make."""
