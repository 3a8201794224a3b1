"""The adapter for Triton's kernels, and for those that torch.compile writes in Triton. It imports neither."""
