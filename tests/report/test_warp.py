import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.model.profile import Figure, Kernel, Line, Site
from workbench.report.components.warp import picture, sentence, totals


def site(lanes, moved, space="global", width=4, needed=1, stride=None):
    return Site(Line("a.py", 1), "load", space, "a", width, 1, moved, needed, tuple(lanes), moved, stride)


def drawn(access, width=44, height=4):
    return [line.plain.rstrip() for line in picture(access, width, height)[:-1]]


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (site(range(0, 512, 16), 16, stride=16), "4 bytes each, 16 bytes apart: 16 sectors where 4 would do."),
        (site(range(0, 256, 8), 8, width=8, stride=8), "8 bytes each, side by side: 8 sectors, the fewest possible."),
        (site([0] * 32, 1, stride=0), "32 lanes load the same 4 bytes: 1 sector, the fewest possible."),
        (site([4, *[None] * 31], 1), "1 lane loads 4 bytes: 1 sector, the fewest possible."),
        (site(range(0, 4096, 128), 32, "shared"), "32 wavefronts, a bank conflict."),
        (site(range(0, 256, 8), 2, "shared", width=8, needed=2), "2 wavefronts, with no conflict."),
    ],
    ids=["strided", "wide", "broadcast", "one lane", "column", "wide shared"],
)
def test_only_waste_is_called_waste(access, words):
    assert sentence(access).plain.endswith(words)


def test_sectors_show_the_wanted_words_and_the_gaps_between_them():
    assert drawn(site([4, 20, 32, None, 124], 3), height=2) == ["[·■···■··] [■·······]…[·······■]"]


def test_single_bytes_are_drawn_one_by_one():
    assert drawn(site([1, 13], 1, width=1)) == ["[·■···········■··················]"]


def test_lanes_are_numbered_where_there_is_room():
    assert drawn(site([8, None, 0, 16, 16], 1, width=8)) == ["[ 2     0    ×2     ·  · ]"]


def test_words_of_one_bank_stack_up_and_a_shared_word_does_not():
    assert drawn(site([0, 0, 128, 8], 2, "shared"))[1:] == ["word 1 ■·■" + "·" * 29, "     2 ■" + "·" * 31]


def test_a_deep_conflict_is_cut_short_with_its_depth():
    assert drawn(site(range(0, 4096, 128), 32, "shared"), height=6)[-1].strip() == "and so on, to 32 words"


def test_estimated_wavefronts_are_marked():
    kernel = Kernel("k", "k", 1, metrics={"shared_bank_conflicts": Figure(1, "estimated")})
    assert "wavefronts ~2" in totals(site([0, 128], 2, "shared"), kernel).plain


@given(st.sets(st.integers(0, 500), min_size=1, max_size=32), st.sampled_from([1, 2, 4, 8, 16]))
def test_the_picture_has_every_sector_and_every_wanted_byte(indices, width):
    offsets = [index * width for index in indices]
    text = "".join(drawn(site(offsets, 1, width=width), height=0))
    assert text.count("[") == len({offset // 32 for offset in offsets})
    assert text.count("■") * min(width, 4) == len(offsets) * width
