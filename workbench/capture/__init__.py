"""A launch as gpuwb holds it, whichever compiler made it, and in `numba` the code that captures one."""
