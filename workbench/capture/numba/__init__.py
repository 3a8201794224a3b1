"""The only code that imports Numba. It watches Numba's launches, and patches Numba to that end."""
