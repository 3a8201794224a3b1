"""Twelve small programs about graphs, tables, searching and sorting."""

import numpy as np
from common import blocks, integers, rng, run_programs, size, uniform, zeros
from numba import cuda, int32, uint32


def random_graph(nodes, most_edges):
    """Make a graph's row starts and columns, in CSR form."""
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, most_edges, nodes))]).astype(np.int32)
    return cuda.to_device(starts), integers(nodes, starts[-1])


@cuda.jit
def csr_product(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < y.size:
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


def sparse_product():
    n = size(2**19, 64)
    starts, columns = random_graph(n, 24)
    values, x, y = uniform(columns.size), uniform(n), zeros(n)
    for _ in range(2):
        csr_product[blocks(n, 256), 256](starts, columns, values, x, y)


@cuda.jit
def expand_frontier(starts, columns, levels, level, changed):
    node = cuda.grid(1)
    if node < levels.size and levels[node] == level:
        for edge in range(starts[node], starts[node + 1]):
            other = columns[edge]
            if levels[other] < 0:
                levels[other] = level + 1
                changed[0] = 1


def bfs_step():
    n = size(2**21, 64)
    starts, columns = random_graph(n, 10)
    levels, changed = np.where(rng.random(n) < 0.3, 3, -1).astype(np.int32), zeros(1, np.int32)
    for _ in range(2):
        expand_frontier[blocks(n, 256), 256](starts, columns, cuda.to_device(levels), 3, changed)


@cuda.jit
def spread_rank(starts, columns, rank, new_rank):
    node = cuda.grid(1)
    if node < rank.size:
        share = 0.85 * rank[node] / (starts[node + 1] - starts[node])
        for edge in range(starts[node], starts[node + 1]):
            cuda.atomic.add(new_rank, columns[edge], share)


def page_rank():
    n = size(2**20, 64)
    starts, columns = random_graph(n, 16)
    rank, new_rank = uniform(n), zeros(n)
    for _ in range(2):
        spread_rank[blocks(n, 128), 128](starts, columns, rank, new_rank)


@cuda.jit
def count_bytes(text, counts):
    for i in range(cuda.grid(1), text.size, cuda.gridsize(1)):
        cuda.atomic.add(counts, text[i], 1)


def global_histogram():
    text, counts = integers(128, size(2**21, 256), np.uint8), zeros(128, np.int32)
    for _ in range(2):
        count_bytes[size(1056, 2), 256](text, counts)


@cuda.jit
def count_levels(pixels, counts):
    local = cuda.shared.array(256, int32)
    local[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), pixels.size, cuda.gridsize(1)):
        cuda.atomic.add(local, int(pixels[i] * 255), 1)
    cuda.syncthreads()
    cuda.atomic.add(counts, cuda.threadIdx.x, local[cuda.threadIdx.x])


def shared_histogram():
    pixels, counts = uniform(size(2**25, 512)), zeros(256, np.int32)
    for _ in range(2):
        count_levels[size(1056, 2), 256](pixels, counts)


@cuda.jit
def multiply_into(groups, factors, products):
    i = cuda.grid(1)
    if i < groups.size:
        group = groups[i]
        old = products[group]
        while True:
            seen = cuda.atomic.cas(products, group, old, old * factors[i] % 1000003)
            if seen == old:
                break
            old = seen


def retrying_products():
    n, groups = size(2**20, 64), size(2**16, 16)
    keys, factors = integers(groups, n), cuda.to_device(rng.integers(2, 1000, n))
    products = cuda.to_device(np.ones(groups, np.int64))
    for _ in range(2):
        multiply_into[blocks(n, 256), 256](keys, factors, products)


@cuda.jit
def keep_above(values, threshold, kept, count):
    i = cuda.grid(1)
    if i < values.size and values[i] > threshold:
        kept[cuda.atomic.add(count, 0, 1)] = values[i]


def compaction():
    n = size(2**22, 128)
    values, kept = uniform(n), zeros(n)
    for _ in range(2):
        keep_above[blocks(n, 256), 256](values, 0.8, kept, zeros(1, np.int32))


@cuda.jit
def bitonic_blocks(keys, out):
    tile = cuda.shared.array(256, int32)
    t = cuda.threadIdx.x
    tile[t] = keys[cuda.grid(1)]
    cuda.syncthreads()
    k = 2
    while k <= 256:
        j = k // 2
        while j > 0:
            partner = t ^ j
            if partner > t and (tile[t] > tile[partner]) == (t & k == 0):
                tile[t], tile[partner] = tile[partner], tile[t]
            cuda.syncthreads()
            j //= 2
        k *= 2
    out[cuda.grid(1)] = tile[t]


def sorting_network():
    n = size(2**22, 256)
    keys, out = integers(10**9, n), zeros(n, np.int32)
    for _ in range(2):
        bitonic_blocks[n // 256, 256](keys, out)


@cuda.jit
def scan_blocks(values, sums):
    tile = cuda.shared.array(512, int32)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    tile[t] = values[i]
    offset = 1
    while offset < cuda.blockDim.x:
        cuda.syncthreads()
        before = tile[t - offset] if t >= offset else 0
        cuda.syncthreads()
        tile[t] += before
        offset *= 2
    sums[i] = tile[t]


def prefix_scan():
    n = size(2**23, 512)
    values, sums = integers(10, n), zeros(n, np.int32)
    for _ in range(2):
        scan_blocks[n // 512, 512](values, sums)


@cuda.jit
def search_sorted(edges, queries, places):
    i = cuda.grid(1)
    if i >= queries.size:
        return
    low, high = 0, edges.size
    while low < high:
        middle = (low + high) // 2
        if edges[middle] < queries[i]:
            low = middle + 1
        else:
            high = middle
    places[i] = low


def binary_search():
    n = size(2**22, 64)
    edges, queries, places = cuda.to_device(np.linspace(0, 1, n, dtype=np.float32)), uniform(n), zeros(n, np.int32)
    for _ in range(2):
        search_sorted[blocks(n, 256), 256](edges, queries, places)


@cuda.jit(device=True)
def murmur(key):
    h = uint32(key)
    h = uint32((h ^ (h >> 16)) * uint32(0x85EBCA6B))
    h = uint32((h ^ (h >> 13)) * uint32(0xC2B2AE35))
    return uint32(h ^ (h >> 16))


@cuda.jit
def insert_keys(keys, table):
    i = cuda.grid(1)
    if i < keys.size:
        slot = murmur(keys[i]) % table.size
        while True:
            found = cuda.atomic.cas(table, slot, -1, keys[i])
            if found == -1 or found == keys[i]:
                return
            slot = (slot + 1) % table.size


def hash_table():
    n = size(2**21, 64)
    keys, empty = integers(2**30, n), np.full(2 * n + 1, -1, np.int32)
    for _ in range(2):
        insert_keys[blocks(n, 256), 256](keys, cuda.to_device(empty))


@cuda.jit
def find_roots(parent, roots, depths):
    i = cuda.grid(1)
    if i < parent.size:
        node, depth = i, 0
        while parent[node] != node:
            node = parent[node]
            depth += 1
        roots[i] = node
        depths[i] = depth


def pointer_chasing():
    n = size(2**22, 64)
    parent = cuda.to_device((rng.random(n) * np.arange(n)).astype(np.int32))
    roots, depths = zeros(n, np.int32), zeros(n, np.int32)
    for _ in range(2):
        find_roots[blocks(n, 256), 256](parent, roots, depths)


if __name__ == "__main__":
    run_programs(
        sparse_product, bfs_step, page_rank, global_histogram, shared_histogram, retrying_products, compaction,
        sorting_network, prefix_scan, binary_search, hash_table, pointer_chasing,
    )  # fmt: skip
