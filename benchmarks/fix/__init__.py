"""Naive programs with an expert's twin of each, and traps in which the tempting edit is wrong."""
