"""Twelve small programs about particles, rays and random walks."""

import math

import numpy as np
from common import blocks, integers, rng, run_programs, size, uniform, zeros
from numba import cuda, float32


@cuda.jit
def gravity(pos, mass, acc, sources):
    i = cuda.grid(1)
    if i >= pos.shape[0]:
        return
    ax = ay = az = 0.0
    for j in range(sources):
        dx = pos[j, 0] - pos[i, 0]
        dy = pos[j, 1] - pos[i, 1]
        dz = pos[j, 2] - pos[i, 2]
        f = mass[j] / (dx * dx + dy * dy + dz * dz + 1e-4) ** 1.5
        ax += f * dx
        ay += f * dy
        az += f * dz
    acc[i, 0] = ax
    acc[i, 1] = ay
    acc[i, 2] = az


def n_body():
    n = size(2**18, 64)
    pos, mass, acc = uniform((n, 3)), uniform(n), zeros((n, 3))
    for _ in range(2):
        gravity[blocks(n, 128), 128](pos, mass, acc, size(256, 8))


@cuda.jit
def lj_forces(pos, neighbours, counts, force, cutoff2):
    i = cuda.grid(1)
    if i < pos.shape[0]:
        fx = fy = fz = float32(0)
        for k in range(counts[i]):
            j = neighbours[i, k]
            dx = pos[i, 0] - pos[j, 0]
            dy = pos[i, 1] - pos[j, 1]
            dz = pos[i, 2] - pos[j, 2]
            r2 = dx * dx + dy * dy + dz * dz + float32(0.01)
            if r2 < cutoff2:
                inv6 = float32(1) / (r2 * r2 * r2)
                f = float32(48) * inv6 * (inv6 - float32(0.5)) / r2
                fx += f * dx
                fy += f * dy
                fz += f * dz
        force[i, 0] = fx
        force[i, 1] = fy
        force[i, 2] = fz


def neighbour_list_forces():
    n = size(2**18, 64)
    counts = cuda.to_device(rng.integers(20, 33, n, np.int32))
    pos, neighbours, force = uniform((n, 3)), integers(n, (n, 32)), zeros((n, 3))
    for _ in range(2):
        lj_forces[blocks(n, 128), 128](pos, neighbours, counts, force, np.float32(0.4))


@cuda.jit
def find_neighbours(x, y, neighbours, counts, radius):
    i = cuda.grid(1)
    if i >= x.size:
        return
    found = 0
    for j in range(max(0, i - 100), min(x.size, i + 100)):
        if j != i and math.hypot(x[i] - x[j], y[i] - y[j]) < radius and found < neighbours.shape[1]:
            neighbours[i, found] = j
            found += 1
    counts[i] = found


def neighbour_list_build():
    n = size(2**18, 32)
    x, y = cuda.to_device(np.linspace(0, n / 200, n, dtype=np.float32)), uniform(n)
    neighbours, counts = zeros((n, 32), np.int32), zeros(n, np.int32)
    for _ in range(2):
        find_neighbours[blocks(n, 256), 256](x, y, neighbours, counts, 0.15)


@cuda.jit
def pair_distances(pos, histogram, r_max, partners):
    i = cuda.grid(1)
    if i < pos.shape[0]:
        for j in range(partners):
            r = math.sqrt((pos[i, 0] - pos[j, 0]) ** 2 + (pos[i, 1] - pos[j, 1]) ** 2 + (pos[i, 2] - pos[j, 2]) ** 2)
            if r < r_max:
                cuda.atomic.add(histogram, int(r / r_max * histogram.size), 1)


def radial_distribution():
    n = size(2**18, 64)
    pos, histogram = uniform((n, 3)), zeros(500, np.int32)
    for _ in range(2):
        pair_distances[blocks(n, 256), 256](pos, histogram, 0.5, 24)


@cuda.jit
def deposit_charge(x, y, rho):
    p = cuda.grid(1)
    if p < x.size:
        gx, gy = x[p] * (rho.shape[0] - 2), y[p] * (rho.shape[1] - 2)
        i, j = int(gx), int(gy)
        u, v = gx - i, gy - j
        cuda.atomic.add(rho, (i, j), (1 - u) * (1 - v))
        cuda.atomic.add(rho, (i + 1, j), u * (1 - v))
        cuda.atomic.add(rho, (i, j + 1), (1 - u) * v)
        cuda.atomic.add(rho, (i + 1, j + 1), u * v)


@cuda.jit
def push_particles(x, y, vx, field, dt):
    p = cuda.grid(1)
    if p < x.size:
        i, j = int(x[p] * (field.shape[0] - 2)), int(y[p] * (field.shape[1] - 2))
        vx[p] -= dt * (field[i + 1, j] - field[i, j])
        x[p] = (x[p] + dt * vx[p]) % 1.0


def particle_in_cell():
    n = size(2**22, 128)
    x, y, vx, rho = uniform(n), uniform(n), uniform(n), zeros((512, 512))
    for _ in range(2):
        deposit_charge[blocks(n, 256), 256](x, y, rho)
        push_particles[blocks(n, 256), 256](x, y, vx, rho, 1e-3)


@cuda.jit(device=True)
def next_random(state):
    state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
    return state, (state + 0.5) / 4294967296.0


@cuda.jit
def price_paths(seeds, payoffs, steps, strike):
    i = cuda.grid(1)
    if i < seeds.size:
        state, price, total = np.int64(seeds[i]), 100.0, 0.0
        for _ in range(steps):
            state, u = next_random(state)
            state, v = next_random(state)
            normal = math.sqrt(-2 * math.log(u)) * math.cos(2 * math.pi * v)
            price *= math.exp(0.0001 + 0.02 * normal)
            total += price
        payoffs[i] = max(total / steps - strike, 0.0)


def asian_option():
    n = size(2**19, 64)
    seeds, payoffs = integers(2**31, n), zeros(n)
    for _ in range(2):
        price_paths[blocks(n, 256), 256](seeds, payoffs, size(50, 4), 100.0)


@cuda.jit
def transport_photons(seeds, fates, thickness, albedo):
    i = cuda.grid(1)
    if i >= seeds.size:
        return
    state, depth, mu = np.int64(seeds[i]), 0.0, 1.0
    while True:
        state, u = next_random(state)
        depth -= mu * math.log(u)
        if depth < 0 or depth > thickness:
            fates[i] = 1 if depth < 0 else 2
            return
        state, u = next_random(state)
        if u > albedo:
            fates[i] = 3
            return
        state, u = next_random(state)
        mu = 2 * u - 1


def photon_slab():
    n = size(2**21, 64)
    seeds, fates = integers(2**31, n), zeros(n, np.int8)
    for _ in range(2):
        transport_photons[blocks(n, 128), 128](seeds, fates, 5.0, 0.95)


@cuda.jit
def metropolis(spins, randoms, beta, colour):
    j, i = cuda.grid(2)
    n = spins.shape[0]
    if i < n and j < n and (i + j) % 2 == colour:
        around = spins[(i + 1) % n, j] + spins[(i - 1) % n, j] + spins[i, (j + 1) % n] + spins[i, (j - 1) % n]
        change = 2 * spins[i, j] * around
        if change <= 0 or randoms[i, j] < math.exp(-beta * change):
            spins[i, j] = -spins[i, j]


def ising():
    n = size(2048, 16)
    spins, randoms = cuda.to_device(rng.integers(0, 2, (n, n), np.int8) * 2 - 1), uniform((n, n))
    for colour in range(2):
        metropolis[(n // 16, n // 16), (16, 16)](spins, randoms, 0.44, colour)


@cuda.jit(device=True)
def scene_distance(x, y, z):
    x, z = x % 2.0 - 1.0, z % 2.0 - 1.0
    return min(math.sqrt(x * x + y * y + z * z) - 0.5, y + 0.8)


@cuda.jit
def march_rays(image, most_steps):
    column, row = cuda.grid(2)
    if row >= image.shape[0] or column >= image.shape[1]:
        return
    dx, dy = column / image.shape[1] - 0.5, 0.5 - row / image.shape[0]
    norm = math.sqrt(dx * dx + dy * dy + 1)
    t, steps = 0.0, 0
    while steps < most_steps and t < 30:
        d = scene_distance(t * dx / norm, 1 + t * dy / norm, t / norm)
        if d < 1e-3:
            break
        t += d
        steps += 1
    image[row, column] = 1 - steps / most_steps


def ray_marching():
    n = size(1024, 16)
    image = zeros((n, n))
    for _ in range(2):
        march_rays[(n // 16, n // 16), (16, 16)](image, size(64, 6))


@cuda.jit
def composite(volume, image):
    column, row = cuda.grid(2)
    if row < image.shape[0] and column < image.shape[1]:
        n = volume.shape[0]
        light, clear = float32(0), float32(1)
        for z in range(n):
            density = volume[(row // 4 + z // 3) % n, column // 4, z]
            light += clear * density
            clear *= float32(1) - float32(0.08) * density
            if clear < 0.02:
                break
        image[row, column] = light


def volume_rendering():
    n = size(192, 4)
    volume, image = uniform((n, n, n)), zeros((4 * n, 4 * n))
    for _ in range(2):
        composite[(n // 4, n // 4), (16, 16)](volume, image)


@cuda.jit
def assign_clusters(points, centres, labels):
    i = cuda.grid(1)
    if i < points.shape[0]:
        best, nearest = math.inf, 0
        for c in range(centres.shape[0]):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[c, d]) ** 2
            if distance < best:
                best, nearest = distance, c
        labels[i] = nearest


@cuda.jit
def sum_clusters(points, labels, sums):
    i = cuda.grid(1)
    if i < points.shape[0]:
        for d in range(points.shape[1]):
            cuda.atomic.add(sums, (labels[i], d), points[i, d])


def k_means():
    n, k = size(2**18, 64), size(32, 4)
    points, centres, labels, sums = uniform((n, 8)), uniform((k, 8)), zeros(n, np.int32), zeros((k, 8))
    for _ in range(2):
        assign_clusters[blocks(n, 256), 256](points, centres, labels)
        sum_clusters[blocks(n, 256), 256](points, labels, sums)


@cuda.jit
def swing(angle, velocity, dt, steps):
    i = cuda.grid(1)
    if i < angle.size:
        for step in range(steps):
            velocity[i] += dt * (1.2 * math.cos(0.667 * step * dt) - 0.5 * velocity[i] - math.sin(angle[i]))
            angle[i] += dt * velocity[i]


def driven_pendulums():
    n = size(2**19, 64)
    angle, velocity = uniform(n, np.float64), zeros(n, np.float64)
    for _ in range(2):
        swing[blocks(n, 64), 64](angle, velocity, 0.01, size(60, 4))


if __name__ == "__main__":
    run_programs(
        n_body, neighbour_list_forces, neighbour_list_build, radial_distribution, particle_in_cell, asian_option,
        photon_slab, ising, ray_marching, volume_rendering, k_means, driven_pendulums,
    )  # fmt: skip
