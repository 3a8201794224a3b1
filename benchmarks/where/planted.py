"""Twenty kernels, each with one line that is planted to be costly. `--tiny` shrinks them for the emulator.

A kernel's name starts with the kind of its costly line. Comments mark that line, and the clearly trivial ones.
"""

# ruff: noqa: RET504

import math
import sys

import numpy as np
from numba import cuda, float32

TINY = "--tiny" in sys.argv
N = 2**8 if TINY else 2**22
THREADS = 256


@cuda.jit
def load_gather(table, picks, out, gain):
    i = cuda.grid(1)  # trivial
    if i >= out.size:  # trivial
        return
    j = picks[i]
    value = table[j]  # costly
    value = value * gain  # trivial
    out[i] = value


@cuda.jit
def load_row_means(matrix, means):
    row = cuda.grid(1)  # trivial
    if row < matrix.shape[0]:  # trivial
        total = float32(0)  # trivial
        for column in range(matrix.shape[1]):  # trivial
            total += matrix[row, column]  # costly
        means[row] = total / matrix.shape[1]


@cuda.jit(device=True)
def cross_section(table, energy_bin, nuclide):
    where = (energy_bin + nuclide * 1000003) & (table.size - 1)
    sigma = table[where]  # costly
    return sigma


@cuda.jit
def load_cross_sections(table, bins, out):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        energy_bin = bins[i]
        total = float32(0)  # trivial
        for nuclide in range(6):  # trivial
            total += cross_section(table, energy_bin, nuclide)
        out[i] = total


@cuda.jit
def load_active_cells(field, picks, activity, out):
    i = cuda.grid(1)  # trivial
    if i >= out.size:  # trivial
        return
    threshold = float32(0.4)  # trivial
    flux = float32(0)  # trivial
    j = picks[i]
    if activity[i] > threshold:
        flux = field[j] + field[j ^ 64] + field[j ^ 128] + field[j ^ 192]  # costly
    out[i] = flux


@cuda.jit
def load_ancestors(parent, out, generations):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        node = i  # trivial
        for _ in range(generations):  # trivial
            node = parent[node]  # costly
        out[i] = node


@cuda.jit
def math_potential(x, sources, out, exponent):
    i = cuda.grid(1)  # trivial
    if i >= out.size:  # trivial
        return
    softening = 0.01  # trivial
    mine = x[i]
    total = 0.0  # trivial
    for j in range(sources):  # trivial
        d = x[j] - mine
        r2 = d * d + softening
        term = math.pow(r2, exponent)  # costly
        total += term
    out[i] = total


@cuda.jit
def math_beta_density(x, out, a, b):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        u = x[i]
        p = a + u  # trivial
        q = b - u  # trivial
        density = math.exp(math.lgamma(p + q) - math.lgamma(p) - math.lgamma(q)) * (p / 9) ** q * (q / 9) ** p  # costly
        out[i] = density


@cuda.jit(device=True)
def planck(frequency, temperature):
    cube = frequency * frequency * frequency
    radiance = cube / (math.exp(frequency / temperature) - 1.0)  # costly
    return radiance


@cuda.jit
def math_radiance(temperatures, out, bands):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        temperature = temperatures[i]
        temperature += 1.0  # trivial
        total = 0.0  # trivial
        frequency = 0.1  # trivial
        for _ in range(bands):  # trivial
            total += planck(frequency, temperature)
            frequency += 0.2
        out[i] = total


@cuda.jit
def math_ewald(x, out, alpha):
    i = cuda.grid(1)  # trivial
    if i >= out.size:  # trivial
        return
    cutoff = 6.0  # trivial
    energy = 0.0  # trivial
    r = x[i] + 0.1
    for _ in range(16):  # trivial
        if r < cutoff:
            energy += math.erfc(alpha * r) * math.cos(r) / r  # costly
        r += 0.45
    out[i] = energy


@cuda.jit
def math_picks_colour(x, palette, out, gamma):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        level = x[i] + 0.01
        colour = float32(0)  # trivial
        for _ in range(8):  # trivial
            shade = int(255 * math.tanh(level**gamma))  # costly
            colour += palette[shade]
            level += 0.1
        out[i] = colour


@cuda.jit
def atomic_total_energy(speeds, total, mass):
    i = cuda.grid(1)  # trivial
    if i < speeds.size:  # trivial
        v = speeds[i]
        v2 = v * v  # trivial
        energy = mass * v2  # trivial
        cuda.atomic.add(total, 0, energy)  # costly


@cuda.jit
def atomic_histogram(samples, counts):
    i = cuda.grid(1)  # trivial
    if i >= samples.size:  # trivial
        return
    bins = 256  # trivial
    sample = samples[i]
    which = int(sample * bins)
    cuda.atomic.add(counts, which, 1)  # costly


@cuda.jit
def atomic_deposit(x, density):
    i = cuda.grid(1)  # trivial
    if i < x.size:  # trivial
        cell = int(x[i] * (density.size - 4))
        weight = float32(0.5)  # trivial
        for k in range(4):  # trivial
            cuda.atomic.add(density, cell + k, weight)  # costly
            weight *= float32(0.5)


@cuda.jit
def atomic_fill_buckets(x, counts, members):
    i = cuda.grid(1)  # trivial
    if i >= x.size:  # trivial
        return
    position = x[i]
    if position < 0.5:
        bucket = int(position * 128)
        slot = cuda.atomic.add(counts, bucket, 1)  # costly
        members[bucket, slot & 255] = i


@cuda.jit(device=True)
def tally(spectrum, channel, weight):
    channel = channel & 7
    cuda.atomic.add(spectrum, channel, weight)  # costly


@cuda.jit
def atomic_shared_spectrum(x, out):
    spectrum = cuda.shared.array(8, float32)
    t = cuda.threadIdx.x  # trivial
    i = cuda.grid(1)  # trivial
    if t < 8:  # trivial
        spectrum[t] = 0
    cuda.syncthreads()
    energy = x[i]
    channel = int(energy * 8)
    for k in range(4):  # trivial
        tally(spectrum, channel + k, energy)
    cuda.syncthreads()
    if t < 8:  # trivial
        out[cuda.blockIdx.x * 8 + t] = spectrum[t]


@cuda.jit
def index_unravel(weights, out, nx, ny, nz):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        total = float32(0)  # trivial
        for k in range(12):  # trivial
            flat = i + k * out.size
            shell = flat % nx + flat // nx % ny + flat // (nx * ny) % nz  # costly
            total += weights[shell]
        out[i] = total


@cuda.jit
def index_periodic_window(signal, out, period, half):
    i = cuda.grid(1)  # trivial
    if i >= out.size:  # trivial
        return
    total = float32(0)  # trivial
    for offset in range(-half, half + 1):  # trivial
        j = ((i + offset) % period + period) % period  # costly
        total += signal[j]
    out[i] = total


@cuda.jit(device=True)
def universal_hash(key, prime, buckets):
    bucket = (key * 2654435761 + 40503) % prime % buckets  # costly
    return bucket


@cuda.jit
def index_feature_hashing(weights, out, prime, buckets):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        first = i * 16  # trivial
        score = float32(0)  # trivial
        for feature in range(16):  # trivial
            score += weights[universal_hash(first + feature, prime, buckets)]
        out[i] = score


@cuda.jit
def index_packed_triangle(diagonal, out, order, packed):
    i = cuda.grid(1)  # trivial
    if i >= out.size:  # trivial
        return
    total = float32(0)  # trivial
    for k in range(16):  # trivial
        entry = i + k * 977
        row = 0
        if packed:
            row = int((math.sqrt(8.0 * entry + 1.0) - 1.0) / 2.0) % order  # costly
        total += diagonal[row]
    out[i] = total


@cuda.jit
def index_shuffle(values, out, multiplier, modulus):
    i = cuda.grid(1)  # trivial
    if i < out.size:  # trivial
        source = i + 1  # trivial
        for _ in range(20):  # trivial
            source = (source * multiplier + 12345) % modulus  # costly
        source &= 255  # trivial
        out[i] = values[source]


def make_case(kernel, threads, *arguments):
    return kernel, (threads + THREADS - 1) // THREADS, THREADS, arguments


def zeros(shape, dtype=np.float32):
    return cuda.to_device(np.zeros(shape, dtype))


def make_cases():
    """Yield each kernel with its grid, block and arguments."""
    rng = np.random.default_rng(0)
    table = cuda.to_device(np.tile(rng.random(N, np.float32), 8))
    picks = cuda.to_device(rng.integers(0, 8 * N, N, np.int32))
    parent = cuda.to_device(rng.integers(0, N, N, np.int32))
    x = cuda.to_device(rng.random(N, np.float32))
    small = cuda.to_device(rng.random(1024, np.float32))
    out = zeros(N)
    rows = N // 16

    yield make_case(load_gather, N, table, picks, out, np.float32(1.5))
    yield make_case(load_row_means, rows, table.reshape(rows, 128), zeros(rows))
    yield make_case(load_cross_sections, N, table, picks, out)
    yield make_case(load_active_cells, N, table, picks, x, out)
    yield make_case(load_ancestors, N, parent, zeros(N, np.int32), 8)

    yield make_case(math_potential, N // 8, x, 64, zeros(N // 8), -0.7)
    yield make_case(math_beta_density, N, x, out, 2.5, 4.5)
    yield make_case(math_radiance, N, x, out, 24)
    yield make_case(math_ewald, N, x, out, 0.35)
    yield make_case(math_picks_colour, N, x, small, out, 2.2)

    yield make_case(atomic_total_energy, N // 8, x[: N // 8], zeros(1), np.float32(0.5))
    yield make_case(atomic_histogram, N // 2, x[: N // 2], zeros(256, np.int32))
    yield make_case(atomic_deposit, N, x, zeros(2**16))
    yield make_case(atomic_fill_buckets, N // 2, x[: N // 2], zeros(64, np.int32), zeros((64, 256), np.int32))
    yield make_case(atomic_shared_spectrum, N // 2, x, zeros(N // 32))

    yield make_case(index_unravel, N, small, out, 300, 200, 100)
    yield make_case(index_periodic_window, N, small, out, 1000, 8)
    yield make_case(index_feature_hashing, N, small, out, 2**31 - 1, 61)
    yield make_case(index_packed_triangle, N, small, out, 1000, True)
    yield make_case(index_shuffle, N, small, out, 48271, 2**31 - 1)


if __name__ == "__main__":
    for kernel, grid, block, arguments in make_cases():
        for _ in range(2):
            kernel[grid, block](*arguments)
    cuda.synchronize()
