"""The key-value client and store that caches, the coordinator and replicators share."""
