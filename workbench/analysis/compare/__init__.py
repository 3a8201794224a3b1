"""Comparing kernels, runs and configurations: what is paired, how much faster it is, why, and the gate."""
