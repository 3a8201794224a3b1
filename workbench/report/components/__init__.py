"""Drawings as Rich text, which the text report and the screen share."""
