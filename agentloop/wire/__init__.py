"""The wire formats: one codec for each, used in both directions, with no I/O."""
