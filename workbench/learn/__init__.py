"""Lessons: their files, the experiments that they ask for, and the answers that the figures give."""
