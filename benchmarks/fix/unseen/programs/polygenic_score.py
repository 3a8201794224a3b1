"""Polygenic risk scores: each person's allele counts, weighted by the effect of each variant."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 150_000  # people
VARIANTS = 384
MISSING = 3


@cuda.jit
def score_people(genotypes, effect, mean_dose, scores):
    person = cuda.grid(1)
    if person < genotypes.shape[0]:
        for v in range(genotypes.shape[1]):
            call = genotypes[person, v]
            dose = mean_dose[v] if call == MISSING else np.float32(call)
            scores[person] += dose * effect[v]


rng = np.random.default_rng(5)
genotypes = rng.integers(0, 4, (n, VARIANTS), dtype=np.uint8)
mean_dose = rng.uniform(0.1, 1.0, VARIANTS).astype(np.float32)
d_genotypes = cuda.to_device(genotypes)
d_mean_dose = cuda.to_device(mean_dose)
sample = np.linspace(0, n - 1, 40).astype(int)
doses = np.where(genotypes[sample] == MISSING, mean_dose, genotypes[sample])

for trait in ("height", "cholesterol", "asthma"):
    effect = rng.normal(0, 0.05, VARIANTS).astype(np.float32)
    d_scores = cuda.to_device(np.zeros(n, np.float32))
    score_people[(n + 127) // 128, 128](d_genotypes, cuda.to_device(effect), d_mean_dose, d_scores)
    assert np.allclose(d_scores.copy_to_host()[sample], doses @ effect, atol=1e-4), trait
print("ok")
