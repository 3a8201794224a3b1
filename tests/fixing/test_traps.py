"""Programs in which an edit would pass on the copied calls, and be wrong for another size or another run."""

import dataclasses

import pytest

from tests.fixing.test_memory_rules import ROWS
from tests.fixing.test_thread_rules import CHECK, SCALE
from workbench.fixing import search
from workbench.fixing.options import OptionSearch
from workbench.protocol.messages import TryFixes


def edited_text(edit):
    assert not edit.obstacle
    return edit.version.files[edit.place[0]].text


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ("scale[20, n](a)", "scale[(20 * n + 255) // 256, 256](a)"),
        ("t = a.size\nscale[1, t](a)", "scale[(t + 255) // 256, 256](a)"),
        ("scale[a.size // 8 + 1, 8](a)", "scale[a.size // 256 + 1, 256](a)"),
        ("scale[int(a.size / 8) + 1, 8](a)", "scale[int(a.size / 256) + 1, 256](a)"),
        ("t = 4\nb = a.size // t\nscale[b, t](a)", "t = 256\nb = (a.size + t - 1) // t\nscale[b, t](a)"),
        ("t = 8\nscale[max(1, (a.size + t - 1) // t), t](a)", "t = 256\nscale[max(1, (a.size + t - 1) // t), t](a)"),
        (
            "t = 8\nb = min(a.size // t + 1, 9999)\nscale[b, t](a)",
            "t = 8\nb = min(a.size // t + 1, 9999)\nscale[(b * t +",
        ),
        ("m = a.size\nb = (m + 7) // 8\nprint(b)\nm = 960\nscale[b, 8](a)", "scale[(b * 8 + 255) // 256, 256](a)"),
        ("scale[1, 1](cuda.device_array(99))\nscale[n * 3, 8](a)", "scale[1, 1](cuda.device_array(99))\nscale[(("),
        ("def up(x, y):\n    return -(-x // y)\nscale[up(a.size, 8), 8](a)", "scale[up(a.size, 256), 256](a)"),
        (
            "T = 8\ndef up(x):\n    return x // T + 1\nscale[up(a.size), T](a)",
            "scale[(up(a.size) * T + 255) // 256, 256]",
        ),
        ("s = {'t': 8}\nscale[math.ceil(a.size / s['t']), s['t']](a)", "scale[math.ceil(a.size / 256), 256](a)"),
        ("class C:\n    t = 1\nt = 8\nscale[3 * n, t](a)\nassert C.t == 1", "class C:\n    t = 1\nt = 256\n"),
    ],
)
def test_a_new_grid_covers_what_the_old_one_would_at_any_size(record, launch, expected):
    assert expected in edited_text(record(SCALE + launch + CHECK).propose("block-size")[0])


def test_a_larger_block_does_not_round_a_grid_stride_loops_grid_to_zero(record):
    strided = SCALE.replace("if i < a.size", "for j in range(i, a.size, cuda.gridsize(1))").replace("a[i]", "a[j]")
    [edit, *_] = record(strided + "t = 8\nscale[a.size // t, t](a)").propose("block-size")
    assert "t = 8\nscale[a.size // t, 256](a)" in edited_text(edit)


def test_a_byte_order_mark_is_kept(record):
    edit = record(SCALE + "scale[n * 3, 8](a)", newline="\r\n", encoding="utf-8-sig").propose("block-size")[0]
    assert edit.version.files[edit.place[0]].encode().startswith(b"\xef\xbb\xbfimport math\r\n")


def test_a_grid_that_is_meant_to_stop_short_is_left_alone(record):
    shop = record(SCALE + "scale[n * 2 // 3, 8](a)")
    assert all(edit.version.files == edit.version.original for edit in shop.propose("block-size"))


@pytest.mark.parametrize(
    "launch",
    ["fill[1, (w, 5)](a)", "block = w, 5\nfill[1, block](a)", "t = (w, 1)\ng = (w // t[0], 5 // t[1])\nfill[g, t](a)"],
)
def test_swapping_keeps_a_block_that_depends_on_the_size(record, tmp_path, launch):
    body = "@cuda.jit\ndef fill(a):\n    r, c = cuda.grid(2)\n    a[r, c] = r - c + 9\n"
    check = "assert (a == np.subtract.outer(np.arange(w), np.arange(5)) + 9).all()"
    shop = record(f"{body}w = n // 4\na = np.zeros((w, 5))\n{launch}\n{check}\n")
    shop.run_edited(tmp_path / "edited", 75, version=shop.propose("swap-axes")[0].version)


TOTAL = """
@cuda.jit
def total(a, out):
    i = cuda.grid(1)
    if i >= a.size:
        return
    {barrier}
    cuda.atomic.add(out, 0, a[i])

out = np.zeros(1)
total[1, n + 16](np.ones(n + 16), out)
assert out[0] == n + 16
"""


@pytest.mark.parametrize("which", [0, 1], ids=["warp", "block"])
def test_combined_atomics_suit_a_block_that_is_not_whole_warps_in_another_run(record, tmp_path, which):
    shop = record(TOTAL.format(barrier=""))
    edit = shop.propose("combine-atomics")[which]
    assert "% 32 != 0" in edited_text(edit) and "whole warps" not in edit.assumes
    shop.run_edited(tmp_path / "edited", 27, version=edit.version)


def test_threads_that_returned_are_not_made_to_wait_at_another_barrier(record):
    shop = record(TOTAL.format(barrier="cuda.syncthreads()").replace("out, 0", "out, a.ndim - 1"))
    assert not shop.propose("private-histogram")
    assert not record(TOTAL.format(barrier="cuda.syncthreads()")).propose("combine-atomics")


def one_kernel(body, before="", dtype="f8"):
    body = body.replace("\n", "\n    ")
    arrays = f'np.linspace(1, 2, n, dtype="{dtype}"), np.zeros(n, "{dtype}")'
    return (
        f"{before}\n@cuda.jit\ndef kernel(a, out, m):\n    i = cuda.grid(1)\n    {body}\nkernel[2, 32]({arrays}, n)\n"
    )


@pytest.mark.parametrize(
    ("body", "is_offered"),
    [
        ("for j in range(i, m):\n    out[i] += a[j]", False),
        ("for k in range(2):\n    for j in range(m - i):\n        out[i] += a[j]", False),
        ("if i < m:\n    for j in range(i, m):\n        out[i] += a[j]", True),
        ("if i < m:\n    for j in range(m):\n        if a[j] > a[i]:\n            out[i] += 1", True),
        ("g = i // 8\nfor j in range(m):\n    if out[g] == 0:\n        if j == i:\n            out[g] = 1", False),
    ],
)
def test_a_sum_moves_out_of_a_loop_only_if_the_element_is_in_range_and_the_threads_own(record, body, is_offered):
    assert bool(record(one_kernel(body)).propose("register-sum")) == is_offered


@pytest.mark.parametrize(
    ("kind", "body", "before"),
    [
        ("powers", "out[i] = a[i] ** P", "P = n / 32"),
        ("reciprocal", "out[int(i / 49)] = 1", ""),
        ("fastmath", "out[i] = 0 if math.isnan(a[i]) else a[i] / 3", ""),
        ("unsigned-division", "out[i] = (i * 1000003 + 7) % 11", ""),
    ],
)
def test_arithmetic_that_holds_only_for_this_run_is_not_proposed(record, kind, body, before):
    assert not record(one_kernel(f"if i < m:\n    {body}", before)).propose(kind)


def test_a_power_by_a_named_constant_says_that_it_must_stay(record):
    [edit] = record(one_kernel("if i < m:\n    out[i] = a[i] ** P", "P = 1.5")).propose("powers")
    assert edit.assumes == "P stays 1.5"


def test_an_index_by_true_division_stays_float64(record):
    edits = record(one_kernel("if i < m:\n    out[i] = 0.1 * a[int(i / 3)]", dtype="f4")).propose("float32")
    assert edits and all("a[int(i / 3)]" in edited_text(edit) for edit in edits)


def test_a_width_that_a_factory_is_given_is_not_written_as_a_number(record):
    shop = record("""
        def make(width):
            @cuda.jit
            def kernel(a):
                tile = cuda.shared.array((width, width), np.float32)
                tile[0, 0] = 1
                a[0] = tile[0, 0]
            return kernel

        make(n // 6)[1, 1](np.zeros(1))
    """)
    assert "By hand" in shop.propose("pad-shared")[0].obstacle


@pytest.mark.parametrize(
    "host",
    [
        "def go(p):\n    push[n, 32](p)\n    p.ravel()\ngo(p)",
        "def go(p):\n    push[n, 32](p)\ngo(p)\nif n > 99:\n    go(p[1:])",
        "def go(p):\n    push[n, 32](p)\nlater = go\ngo(p)",
        "push[n, 32](p)\nif n > 99:\n    p.copy_to_host(ary=start)",
        "class S:\n    pass\ns = S()\ns.q = p\npush[n, 32](s.q)\ndef flat(other):\n    return other.q.ravel()",
    ],
)
def test_column_order_follows_an_array_through_functions_and_attributes(record, host):
    [edit] = record(ROWS.partition("push[")[0] + host).propose("column-order")
    assert edit.obstacle.startswith("By hand")


def test_an_assumption_keeps_an_edit_out_if_some_calls_were_not_seen(record, device, pool, monkeypatch):
    monkeypatch.setattr(search, "RULES", [rule for rule in search.RULES if rule.kind == "powers"])
    fixer = record(one_kernel("if i < m:\n    out[i] = a[i] ** P", "P = 1.5")).fixer
    fixer.saw_every_call = False
    fixer.search(TryFixes("run", 1e-5, None, (), None), device, None, pool, OptionSearch([], print), lambda _: None)
    assert fixer.patch.fixes[0].left_out.startswith("Some calls were not recorded")


def test_a_rule_that_fails_is_noted_and_the_others_go_on(record, device, pool, monkeypatch):
    def fail(_):
        raise KeyError("a")

    [good] = (rule for rule in search.RULES if rule.kind == "powers")
    monkeypatch.setattr(search, "RULES", [dataclasses.replace(good, kind="broken", propose=fail), good])
    fixer = record(one_kernel("if i < m:\n    out[i] = a[i] ** 1.5")).fixer
    fixer.search(TryFixes("run", 1e-5, None, (), None), device, None, pool, OptionSearch([], print), lambda _: None)
    assert [fix.kind for fix in fixer.patch.fixes] == ["powers"]
    assert fixer.patch.notes == ("The broken rule failed on kernel (KeyError), and was left out.",)


def test_choosing_edits_keeps_two_kernels_of_one_name_apart(record, device, pool, monkeypatch):
    monkeypatch.setattr(search, "RULES", [rule for rule in search.RULES if rule.kind == "powers"])
    fixer = record("".join(one_kernel(f"if i < m:\n    out[i] = a[i] ** {power}") for power in (1.5, 2.5))).fixer

    def search_for(chosen):
        request = TryFixes("run", 1e-5, None, (), chosen)
        fixer.search(request, device, None, pool, OptionSearch([], print), lambda _: None)
        return fixer.patch

    first = search_for(None)
    assert [kernel.name for kernel in first.kernels] == ["kernel", "kernel"]
    second = search_for((first.fixes[1].key,))
    assert [fix.key for fix in second.fixes if fix.in_patch] == [first.fixes[1].key]
    assert second.kernels == first.kernels


@pytest.mark.parametrize("tolerance", [0, 1e-5])
def test_an_edit_that_may_round_needs_a_tolerance_even_if_every_call_gave_the_same(
    record, device, pool, monkeypatch, tolerance
):
    monkeypatch.setattr(search, "RULES", [rule for rule in search.RULES if rule.kind == "powers"])
    fixer = record(one_kernel("if i < m:\n    out[i] = a[i] ** 1.5 > 2")).fixer
    request = TryFixes("run", tolerance, None, (), None)
    fixer.search(request, device, None, pool, OptionSearch([], print), lambda _: None)
    [fix] = fixer.patch.fixes
    assert (fix.results, fix.in_patch) == ("identical", bool(tolerance))


COUNT = """
@cuda.jit
def count(a, bins):
    {index}
    if i < a.size:
        cuda.atomic.add(bins, {bin}, 1)

rows = 1 if n == 48 else 4
bins = np.zeros(4, np.int32)
{launch}(np.arange(64) % 4, bins)
assert bins.sum() == 64 * rows
"""


@pytest.mark.parametrize(("kind", "bin"), [("private-histogram", "a[i]"), ("combine-atomics", "0")])
@pytest.mark.parametrize(
    ("index", "launch"),
    [
        ("i, j = cuda.grid(2)", "go = count[2, (32, rows)]\ngo"),
        ("i = cuda.grid(1)", "count[2, (32, rows)]"),
        ("i = cuda.grid(1)", "block = 32 if rows == 1 else (32, rows)\ncount[2, block]"),
    ],
    ids=["kernel", "launch", "choice"],
)
def test_a_block_that_had_one_row_may_have_more_in_another_run(record, tmp_path, kind, bin, index, launch):
    shop = record(COUNT.format(index=index, bin=bin, launch=launch))
    shop.run_edited(tmp_path / "edited", 75, version=shop.propose(kind)[-1].version)


@pytest.mark.parametrize(
    ("index", "launch"),
    [
        ("i = cuda.grid(1)", "count[(8, rows), 8]"),
        ("i = cuda.blockIdx.x", "count[64, rows]"),
        ("i = cuda.threadIdx.x", "count[rows, 64]"),
    ],
)
def test_a_launch_is_not_changed_on_the_strength_of_a_size_that_was_one_in_this_run(record, index, launch):
    assert not record(COUNT.format(index=index, bin="a[i]", launch=launch)).propose("block-size")


def test_rounding_a_guarded_kernels_grid_up_is_stated(record):
    edit = record(SCALE + "scale[n * 20, 1](a)").propose("block-size")[0]
    assert edit.assumes == "the grid was meant to cover all of a.size"


@pytest.mark.parametrize("guard", ["i < a.size - 1", "i + 1 < a.size", "2 * i < len(a)", "i <= a.size // 2"])
def test_a_grid_that_stops_short_of_a_computed_bound_is_left_alone(record, guard):
    shop = record(SCALE.replace("i < a.size", guard) + "scale[256, 1](a)")
    assert all(edit.version.files == edit.version.original for edit in shop.propose("block-size"))


def test_a_grid_that_stopped_short_in_a_call_that_was_not_copied_is_left_alone(record):
    shop = record(SCALE + "for m in [a.size] * 4 + [100] + [a.size] * 4:\n    scale[m, 1](a)")
    assert all(edit.version.files == edit.version.original for edit in shop.propose("block-size"))


def test_tiles_say_which_block_they_need_and_which_launches_have_it(record):
    shop = record("""
        @cuda.jit
        def multiply(a, b, c):
            col, row = cuda.grid(2)
            if row < c.shape[0] and col < c.shape[1]:
                s = 0.0
                for k in range(a.shape[1]):
                    s += a[row, k] * b[k, col]
                c[row, col] = s

        multiply[(1, 1), (8, 8)](np.ones((8, 8)), np.ones((8, 8)), np.ones((8, 8)))
    """)
    edit = shop.propose("shared-tiles")[1]
    assert "now needs blocks of 32×32 threads, is launched only from script.py:18" in edit.assumes
    assert "    # Launch with blocks of 32x32 threads.\n" in edited_text(edit)
    assert "is launched only from script.py:18" in shop.propose("swap-axes")[0].assumes


@pytest.mark.parametrize(
    ("kind", "bin", "which", "needs"),
    [
        ("private-histogram", "a[i]", 0, "one-dimensional"),
        ("combine-atomics", "0", 0, "whole warps"),
        ("combine-atomics", "0", 1, "whole warps and one-dimensional"),
    ],
)
def test_atomics_that_need_a_kind_of_block_say_so_in_the_report_and_the_kernel(record, kind, bin, which, needs):
    edit = record(COUNT.format(index="i = cuda.grid(1)", bin=bin, launch="count[2, 32]")).propose(kind)[which]
    assert edit.assumes == f"each block is {needs}"
    assert f"    # Each block must be {needs}.\n" in edited_text(edit)
