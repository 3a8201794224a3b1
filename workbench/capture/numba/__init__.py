"""The only code that imports Numba. It watches Numba's launches. README.md lists all that it patches and reads."""
