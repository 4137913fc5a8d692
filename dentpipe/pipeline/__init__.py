"""Which results are stale, and computing them: cache keys, the step runner and retries."""
