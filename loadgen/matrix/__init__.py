"""`loadgen matrix`: transports compared over a grid of payloads and concurrency."""
