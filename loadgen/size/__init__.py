"""`loadgen size`: from the safe loads of stored searches to a number of replicas."""
