"""Runs a target and records it. It lives in the target's own process, or in the worker for samples and searches."""
