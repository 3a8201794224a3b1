"""CuPy's adapter: the source of its kernels, and the arrays in its memory pool."""
