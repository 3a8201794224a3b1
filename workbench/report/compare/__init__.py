"""Comparisons and searches, as text and as documents."""
