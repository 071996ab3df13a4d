"""Reading and checking a call's result."""
