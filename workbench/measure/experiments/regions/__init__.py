"""Clocks round some lines of a kernel."""
