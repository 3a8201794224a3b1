"""Runs train.py with fixed seeds, so that its loss can be compared between runs."""

import cupy as cp
import torch
import train

if __name__ == "__main__":
    torch.manual_seed(0)
    cp.random.seed(0)
    train.main()
