"""The rules that change how threads are numbered and launched."""

import pytest

from tests.fixing.workshop import port
from workbench.fixing.diffs import list_edited_files
from workbench.session.patch_files import format_patch

SCALE = """
@cuda.jit
def scale(a):
    i = cuda.grid(1)
    if i < a.size:
        a[i] *= 2

a = cuda.to_device(np.ones(n * 20))
"""
CHECK = "\nassert (a.copy_to_host() == 2).all()\n"


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ("scale[(a.size + 7) // 8, 8](a)", "scale[(a.size + 255) // 256, 256](a)"),
        ("t = 8\nb = (a.size + t - 1) // t\nscale[b, t](a)", "t = 256\nb = (a.size + t - 1) // t\nscale[b, t](a)"),
        ("t = 8\nscale[math.ceil(len(a) / t), t](a)\nprint(t)", "t = 8\nscale[math.ceil(len(a) / 256), 256](a)"),
        ("scale[int(np.ceil(a.size / 8)), 8](a)", "scale[int(np.ceil(a.size / 256)), 256](a)"),
        ("scale[-(-a.size // 8), 8, 0, 0](a)", "scale[(a.size + 255) // 256, 256, 0, 0](a)"),
        ("b = sum([n, n, n])\nscale[b, 8](a)", "scale[(b * 8 + 255) // 256, 256](a)"),
        ("scale.forall(a.size)(a)", "scale.forall(a.size, tpb=256)(a)"),
        ("def go(t=8):\n    scale[(a.size + t - 1) // t, t](a)\ngo()", "scale[(a.size + 255) // 256, 256](a)"),
    ],
)
@pytest.mark.slow_except("scale.forall(a.size)(a)-scale.forall(a.size, tpb=256)(a)")
def test_a_block_size_is_written_where_and_as_the_user_wrote_it(record, tmp_path, launch, expected):
    shop = record(SCALE + launch + CHECK)
    shop.accept("block-size")
    assert expected in shop.text
    shop.run_edited(tmp_path / "edited", 75)


def test_a_launch_that_is_stored_is_measured_but_not_written(record):
    shop = record(SCALE + "launch = scale[n * 3, 8]\nlaunch(a)")
    edit = shop.propose("block-size")[0]
    assert "cannot read the grid and the block at script.py" in edit.obstacle
    assert shop.verify("block-size", edit).setups[0].shapes[0].block == (256, 1, 1)


@pytest.mark.parametrize(
    "body",
    [
        "a[cuda.grid(1) % 4] = cuda.threadIdx.x",
        "i = cuda.grid(1)\n    if i < a.size:\n        a[i] = cuda.laneid",
        "i = cuda.grid(1)\n    if i < a.size:\n        a[i] = cuda.gridsize(1)",
        "i = cuda.grid(1)\n    cuda.syncthreads()\n    if i < a.size:\n        a[i] = 1",
    ],
)
def test_no_block_size_is_tried_if_the_results_could_depend_on_it(record, body):
    shop = record(f"@cuda.jit\ndef kernel(a):\n    {body}\nkernel[2, 32](cuda.device_array(64))")
    assert not shop.propose("block-size")


def test_a_kernel_without_a_bounds_test_is_told_to_add_one(record):
    shop = record("@cuda.jit\ndef kernel(a):\n    a[cuda.grid(1)] = 1\nkernel[32, 8](cuda.device_array(256))")
    edits = shop.propose("block-size")
    assert [edit.relaunch.block for edit in edits] == [(256,), (128,), (64,), (32,)]
    assert all("in range" in edit.obstacle for edit in edits)


def test_a_block_for_each_item_becomes_a_thread_for_each(record, tmp_path):
    shop = record(SCALE.replace("cuda.grid(1)", "cuda.blockIdx.x") + "scale[a.size, 1](a)" + CHECK)
    shop.accept("block-size")
    assert "i = cuda.grid(1)" in shop.text and "scale[(a.size + 255) // 256, 256]" in shop.text
    shop.run_edited(tmp_path / "edited", 75)


FILL = """
@cuda.jit
def fill(a):
    row = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x  # down
    col = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y
    if row >= a.shape[0] or col >= a.shape[1]: return
    a[row, col] = row - col

a = cuda.device_array((n, 3 * n))
tpb = (16, 8)
gx = math.ceil(a.shape[0] / tpb[0])
gy = math.ceil(a.shape[1] / tpb[1])
fill[(gx, gy), tpb](a)
assert (a.copy_to_host() == np.subtract.outer(np.arange(n), np.arange(3 * n))).all()
"""


def test_swapped_axes_keep_the_comments_and_suit_any_shape(record, tmp_path):
    shop = record(FILL)
    shop.accept("swap-axes")
    shop.accept("block-size")
    assert "row = cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y  # down" in shop.text
    assert "tpb = (32, 8)\ngx = math.ceil(a.shape[1] / tpb[0])\ngy = math.ceil(a.shape[0] / tpb[1])" in shop.text
    shop.run_edited(tmp_path / "edited", 75)


def test_axes_are_not_swapped_while_a_launch_did_not_run(record):
    [edit] = record(FILL + "if n > 1000:\n    fill[(99, 99), tpb](a)\n").propose("swap-axes")
    assert "may launch it too" in edit.obstacle


@pytest.mark.parametrize("guard", ["p < h * w", "p < a.size", "p < count", "x < w and y < h"])
@pytest.mark.slow_except("p < h * w")
def test_a_flat_index_is_split_the_other_way(record, tmp_path, guard):
    shop = record(f"""
        @cuda.jit
        def fill(a, count):
            h, w = a.shape
            p = cuda.grid(1)
            y = p % h
            x = p // h
            if {guard}:
                a[y, x] = y - x

        a = cuda.device_array((n, n + 5))
        fill[(a.size + 63) // 64, 64](a, a.size)
        assert (a.copy_to_host() == np.subtract.outer(np.arange(n), np.arange(n + 5))).all()
    """)
    shop.accept("split-order")
    assert "y = p //" in shop.text
    shop.run_edited(tmp_path / "edited", 75)


def test_several_items_need_variables_that_start_afresh(record, tmp_path):
    shop = record(SCALE + "scale[(a.size + 127) // 128, 128](a)" + CHECK)
    shop.accept("items-per-thread")
    assert "for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):" in shop.text
    shop.accept("grid-size")
    shop.run_edited(tmp_path / "edited", 75)
    carried = SCALE.replace("    if i", "    s = 0.0\n    if i").replace("a[i] *= 2", "s += 2\n        a[i] = s")
    assert not record(carried + "scale[n, 128](a)").propose("items-per-thread")
    assert not record(SCALE + "scale[1, 128](a)").propose("items-per-thread")  # it was given only some of the array


def test_tabs_line_endings_encoding_and_a_last_line_without_a_break_are_kept(record, tmp_path, monkeypatch):
    body = SCALE.replace("if i < a.size:\n        a[i] *= 2", "if i >= a.size:\n        return\n    a[i] *= 2  # é")
    header = "# coding: latin-1\nimport sys\nimport numpy as np\nimport numba.cuda as cuda\nn = int(sys.argv[1])\n"
    shop = record(body.replace("    ", "\t") + "scale[(a.size + 127) // 128, 128](a)", header, "\r\n", "latin-1")
    shop.accept("items-per-thread")
    [file] = list_edited_files(shop.version)
    assert b"gridsize(1)):\r\n\t\ta[i] *= 2  # \xe9\r\n" in file.after
    monkeypatch.chdir(tmp_path)
    assert format_patch([file]).endswith(b"+scale[(a.size + 511) // 512, 128](a)\n\\ No newline at end of file\n")


@pytest.mark.parametrize(("origin", "is_obstacle"), [("def fill(): pass", False), ("from kernels import fill", True)])
def test_another_files_function_of_the_same_name_is_not_the_kernel(record, tmp_path, origin, is_obstacle):
    (tmp_path / "kernels.py").write_text(
        port("from numba import cuda\n@cuda.jit\ndef fill(a):\n    i, j = cuda.grid(2)\n")
        + "    if i < a.shape[0] and j < a.shape[1]:\n        a[i, j] = 1\n"
    )
    (tmp_path / "tools.py").write_text(origin)
    (tmp_path / "report.py").write_text("from tools import fill\ndef later(a):\n    fill[1, 1](a)\n")
    shop = record("import kernels, report\nkernels.fill[(3, 6), (16, 16)](np.zeros((n, 2 * n)))\n")
    assert bool(shop.propose("swap-axes")[0].obstacle) == is_obstacle


def test_a_block_that_needs_too_large_a_grid_does_not_hide_the_others(record):
    shop = record("""
        @cuda.jit
        def fill(a):
            column, row = cuda.grid(2)
            if row < a.shape[0] and column < a.shape[1]:
                a[row, column] = 1

        a = cuda.device_array((600_000, 1), np.uint8)
        fill[(1, a.shape[0] // 600), (1, 600)](a)
    """)
    # With 8 rows or fewer in a block, the grid would have more than 65,535 blocks along y.
    assert [edit.title for edit in shop.propose("block-size")] == ["Use blocks of 16×16 threads"]


def test_the_limit_on_the_grid_follows_a_swap_of_axes(record):
    shop = record("""
        @cuda.jit
        def fill(a):
            row, column = cuda.grid(2)
            if row < a.shape[0] and column < a.shape[1]:
                a[row, column] = 1

        a = cuda.device_array((600_000, 2), np.uint8)
        fill[(a.shape[0] // 16, 1), (16, 16)](a)
    """)
    shop.version = shop.propose("swap-axes")[0].version
    assert [edit.title for edit in shop.propose("block-size")] == []
