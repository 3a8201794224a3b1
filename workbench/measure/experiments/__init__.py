"""The experiments on a replayed launch."""
