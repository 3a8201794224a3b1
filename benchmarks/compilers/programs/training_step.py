"""Times the steady training step of two transformers: one that keeps the GPU busy, and one that launches limit."""

import statistics
import time

import torch
from torch import nn

VOCABULARY = 1024
WARM_UP_STEPS, ROUNDS = 32, 9  # gpuwb looks at each kernel's first 16 calls


def time_step(width, layers, batch, length, steps):
    """Give a step's time in ms, as the median of several rounds of `steps`."""
    with torch.device("cuda"):
        blocks = [nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True) for _ in range(layers)]
        model = nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))
        tokens = torch.randint(VOCABULARY, (batch, length))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def time_steps(count):
        started = time.perf_counter()
        for _ in range(count):
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - started) / count

    time_steps(WARM_UP_STEPS)
    return statistics.median(time_steps(steps) for _ in range(ROUNDS))


torch.manual_seed(0)
print("launch-bound", time_step(width=128, layers=4, batch=4, length=64, steps=12), flush=True)
print("GPU-bound", time_step(width=1024, layers=4, batch=32, length=512, steps=3), flush=True)
