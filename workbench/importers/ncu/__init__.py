"""Nsight Compute's text, CSV and reports."""
