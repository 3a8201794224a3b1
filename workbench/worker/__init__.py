"""The worker process. It starts the targets' processes, and replays and measures what they hand over."""
