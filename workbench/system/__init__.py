"""What gpuwb needs from the operating system, found without starting CUDA."""
