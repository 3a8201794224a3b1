"""A kernel's `printf` writes what C's does."""

import math
import struct

import pytest

from tests.devices.harness import run


def print_from_kernel(emulator, template, values=b"", word=b""):
    """With a `word`, the first argument is its address."""
    arrays = {"format": template, "values": values, "word": word}
    before = "".join(
        f".global .align 8 .b8 {name}[{len(data) + 1}] = {{{', '.join(map(str, data + bytes(1)))}}};"
        for name, data in arrays.items()
    )
    before += ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);"
    body = f"""
        {"mov.u64 %d1, word; st.global.u64 [values], %d1;" if word else ""}
        mov.u64 %d2, values; mov.u64 %d3, format;
        .param .b64 a; .param .b64 b; .param .b32 c; st.param.b64 [a], %d3; st.param.b64 [b], %d2;
        call (c), vprintf, (a, b);"""
    run(emulator, body, 1, 1, before=before)


@pytest.mark.parametrize(
    ("template", "layout", "values", "expected"),
    [
        (b"%*d|%*d|%d", "5i", (4, 42, -3, 1, 7), b"  42|1  |7"),
        (b"%.*f %d", "idi", (2, math.pi, 7), b"3.14 7"),
        (b"%a %d", "di", (1.5, 7), b"0x1.8p+0 7"),
        (b"%hd %hx %hhu", "3i", (-2, -2, -2), b"-2 fffe 254"),
        (b"%#o|%#x|%.0d|%08.3d|%+u", "5i", (8, 0, 0, 5, 3), b"010|0||     005|3"),
        (b"%d %zu %llx %05f", "iqqd", (1, 2**40, -1, math.inf), b"1 1099511627776 ffffffffffffffff   inf"),
        (b"%6p %s", "2q", (16, 0), b"  0x10 (null)"),
        (b"%c%c", "2i", (-61, 0xA9), "é".encode()),
        (b"%c|%c", "2i", (-61, 0), b"\xc3|\0"),
        (b"%n %1$s 100%%", "q", (16,), b"%n %1$s 100%"),
    ],
)
def test_conversions_are_formatted_as_in_c(emulator, capsysbinary, template, layout, values, expected):
    print_from_kernel(emulator, template, struct.pack(layout, *values))
    assert capsysbinary.readouterr().out == expected


def test_a_strings_width_and_precision_count_bytes(emulator, capsys):
    print_from_kernel(emulator, b"%5.3s", bytes(8), word="éab".encode())
    assert capsys.readouterr().out == "  éa"
