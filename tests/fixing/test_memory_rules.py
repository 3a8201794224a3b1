"""The rules that change loads, stores, layouts and atomics."""

import pytest

from workbench.capture.adapters import has_numba_cuda

SUM = """
@cuda.jit
def add(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        for k in range(4):
            out[i] += a[i] * b[k] * 0.3

a, b = cuda.to_device(np.linspace(1, 2, n, dtype="f4")), cuda.to_device(np.linspace(3, 4, 4, dtype="f4"))
out = cuda.to_device(np.ones(n, "f4"))
for _ in range(40):
    add[n, 32](a, b, out)
"""


def test_a_sum_in_a_register_is_rounded_as_the_element_was(record):
    shop = record(SUM)
    trial = shop.accept("register-sum")
    assert "total = float32(total + a[i] * b[k] * 0.3)" in shop.text
    assert ("import cuda, float32" if has_numba_cuda() else "from numba_cuda_mlir.types import float32") in shop.text
    assert (trial.results, trial.edit.assumes) == ("identical", "a and out do not overlap; b and out do not overlap")


@pytest.mark.parametrize("kind", ["register-sum", "hoist-loads"])
def test_an_overlap_in_one_late_call_rules_out_moving_an_access(record, kind):
    assert record(SUM).propose(kind)
    assert not record(SUM + "add[n, 32](out[::-1], b, out)\n").propose(kind)


def test_an_element_is_not_touched_outside_the_test_that_guards_it(record):
    guarded_inside = "for k in range(4):\n        if i < out.size:"
    shop = record(SUM.replace("if i < out.size:\n        for k in range(4):", guarded_inside))
    assert not shop.propose("register-sum") and not shop.propose("hoist-loads")


@pytest.mark.parametrize(
    ("value", "shape", "wider", "padded"),
    [
        ("8", "(TILE, TILE)", "TILE + 1", "(TILE, TILE_PADDED)"),
        ("(8, 8)", "TILE", "(TILE[0], TILE[1] + 1)", "shape=TILE_PADDED"),
    ],
    ids=["width", "tuple"],
)
def test_a_named_width_is_padded_through_a_new_constant(record, tmp_path, value, shape, wider, padded):
    shop = record(f"""
        TILE = {value}

        @cuda.jit
        def flip(a):
            tile = cuda.shared.array(shape={shape}, dtype=np.float32)
            x, y = cuda.threadIdx.x, cuda.threadIdx.y
            tile[y, x] = a[y, x]
            cuda.syncthreads()
            a[y, x] = tile[x, y]

        a = np.arange(64, dtype="f4").reshape(8, 8)
        flip[1, (8, 8)](a)
        assert a[0, 1] == 8
    """)
    shop.accept("pad-shared")
    assert f"TILE = {value}\nTILE_PADDED = {wider}\n" in shop.text and padded in shop.text
    assert not shop.propose("pad-shared")
    shop.run_edited(tmp_path / "edited", 1)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("a[r, k] * b[k, c]", "a @ b"),
        ("(a[r, k] - b[k, c]) ** 2", "((a[:, :, None] - b) ** 2).sum(1)"),
        ("math.exp(a[r, k] * b[k, c]) + k", "(np.exp(a[:, :, None] * b) + np.arange(a.shape[1])[:, None]).sum(1)"),
    ],
    ids=["product", "distance", "not zero"],
)
@pytest.mark.slow_except("not zero")
def test_tiles_suit_sizes_that_are_no_multiple_of_them(record, tmp_path, term, expected):
    shop = record(f"""
        @cuda.jit
        def pairs(a, b, out):
            c, r = cuda.grid(2)
            if r >= out.shape[0] or c >= out.shape[1]:
                return
            s = 0.0
            for k in range(a.shape[1]):
                s += {term}
            out[r, c] = s

        a, b, out = np.random.rand(n // 2, n // 2 + 3), np.random.rand(n // 2 + 3, n), np.zeros((n // 2, n))
        pairs[((n + 7) // 8, (n // 2 + 7) // 8), (8, 8)](a, b, out)
        assert np.allclose(out, {expected})
    """)
    assert shop.accept("shared-tiles").results == "identical"
    shop.run_edited(tmp_path / "edited", 35)


ROWS = """
@cuda.jit
def push(p):
    i = cuda.grid(1)
    if i < p.shape[0]:
        p[i, 0] += p[i, 2]

start = np.arange(4.0 * n).reshape(n, 4)
p = cuda.to_device(start)
push[n, 32](p)
assert (p.copy_to_host()[:, 0] == start[:, 0] + start[:, 2]).all()
"""


def test_column_order_is_set_where_the_array_is_made(record, tmp_path):
    shop = record(ROWS)
    assert shop.accept("column-order").results == "identical"
    assert "cuda.to_device(np.asfortranarray(start))" in shop.text
    shop.run_edited(tmp_path / "edited", 75)


@pytest.mark.parametrize("use", ["p.ravel()", "p.copy_to_host().strides", "print(p[0])", "p.copy_to_host(start)"])
def test_column_order_is_only_measured_if_the_host_could_tell(record, use):
    [edit] = record(f"{ROWS}{use}\n").propose("column-order")
    assert edit.obstacle.startswith("By hand") and edit.version.files == edit.version.original


@pytest.mark.parametrize("dtypes", ["f4,f4,f4", "f4,f8,i4"])
def test_fields_apart_are_verified_and_left_to_the_user(record, dtypes):
    shop = record(f"""
        @cuda.jit
        def push(p, dt):
            i = cuda.grid(1)
            if i < p.size:
                q = p[i]
                p[i]["f0"] += q.f1 * dt

        p = np.zeros(n, np.dtype("{dtypes}", align=True))
        p["f1"], p["f2"] = np.arange(n), 7
        push[n, 32](cuda.to_device(p), 0.1)
    """)
    [edit] = shop.propose("fields-apart")
    assert "p.f0[i] += p.f1[i] * dt" in edit.version.files[edit.place[0]].text
    assert shop.verify("fields-apart", edit).results == "identical" and "namedtuple" in edit.obstacle


@pytest.mark.parametrize("which", [0, 1], ids=["warp", "block"])
@pytest.mark.parametrize(
    ("op", "dtype", "expected"), [("add", "f4", "sum"), ("max", "f8", "max"), ("min", "i4", "min")]
)
@pytest.mark.slow_except("add-f4-sum-block")
def test_atomics_are_combined_though_some_threads_return_early(record, tmp_path, which, op, dtype, expected):
    shop = record(f"""
        @cuda.jit
        def reduce(a, out):
            i = cuda.grid(1)
            if i >= a.size:
                return
            cuda.atomic.{op}(out, 0, a[i])

        a, out = np.arange(-n, 4 * n).astype("{dtype}"), np.zeros(1, "{dtype}")
        reduce[(a.size + 63) // 64, 64](a, out)
        assert out[0] == a.{expected}()
    """)
    shop.accept("combine-atomics", which)
    shop.accept("items-per-thread")
    shop.run_edited(tmp_path / "edited", 75)


def test_atomics_in_a_loop_wait_for_its_end_but_part_warps_are_not_combined(record, tmp_path):
    shop = record("""
        @cuda.jit
        def rows(a, out):
            i = cuda.grid(1)
            for k in range(a.size):
                cuda.atomic.add(out, 0, a[k])

        out = np.zeros(1)
        rows[2, 24](np.ones(n), out)
        assert out[0] == 48 * n
    """)
    assert [edit.title for edit in shop.propose("combine-atomics")] == ["Do one atomic after the loop"]
    shop.accept("combine-atomics")
    shop.run_edited(tmp_path / "edited", 75)


@pytest.mark.parametrize("index", ["a[i]", "(a[i], i % 2)"])
@pytest.mark.slow_except("a[i]")
def test_a_private_histogram_is_right_with_more_bins_than_it_has_seen(record, tmp_path, index):
    first = -1 if has_numba_cuda() else 0  # numba-cuda-mlir's atomics do not count from the end
    shop = record(f"""
        @cuda.jit
        def count(a, bins):
            i = cuda.grid(1)
            if i < a.size:
                cuda.atomic.add(bins, {index}, 1)

        a, bins = np.arange(9 * n) % n + {first}, np.zeros((n, 2) if "," in "{index}" else n, "i4")
        count[(a.size + 63) // 64, 64](a, bins)
        assert (bins.reshape(n, -1).sum(1) == 9).all()
    """)
    shop.accept("private-histogram", 1)
    shop.run_edited(tmp_path / "more", 75)
    shop.run_edited(tmp_path / "fewer", 5)


def test_records_that_cannot_be_split_do_not_hide_those_that_can(record):
    shop = record("""
        @cuda.jit(device=True)
        def first(item):
            return item.f0

        @cuda.jit
        def push(p, q):
            i = cuda.grid(1)
            if i < q.size:
                q[i].f0 += first(p[i])

        push[n, 32](np.ones(n, "f4,f4"), np.ones(n, "f4,f4"))
    """)
    assert [edit.title for edit in shop.propose("fields-apart")] == ["Keep the fields of q apart"]


def test_an_index_that_adds_a_constant_of_zero_is_the_same_in_every_thread(record):
    shop = record("""
        BASE, OFFSET = 1, 0

        @cuda.jit
        def total(a, out):
            i = cuda.grid(1)
            if i < a.size:
                cuda.atomic.add(out, BASE + OFFSET, a[i])

        total[2, 32](np.ones(n), np.zeros(2))
    """)
    titles = [edit.title for edit in shop.propose("combine-atomics")]
    assert titles == ["Do one atomic for each warp", "Do one atomic for each block"]
