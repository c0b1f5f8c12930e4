"""A series' past: sealed blocks of facts, a base to replay from, the replay, and forgetting."""
