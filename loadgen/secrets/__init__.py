"""What is secret, and keeping it out of every output."""
