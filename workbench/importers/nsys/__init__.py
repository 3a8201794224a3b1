"""Nsight Systems' statistics and SQLite export."""
