"""The queue of keys, sharded across ranks, and the positives drawn from it."""
