"""The rewrites of a kernel that the experiments launch, one in each file."""
