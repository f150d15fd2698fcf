"""Line information names the .tk program, and changes no instruction."""

import re
import struct
import subprocess

import pytest

from environment import ROOT

CASES = [
    ("matmul", "--arch sm_90a --choice 3"),
    ("matmul", "--arch sm_80 --choice 3"),
    ("softmax", "--arch sm_90a -D F=bf16 -D N=1000"),
]


def compiled(tkc, sample, options, *more):
    command = [tkc, f"samples/{sample}.tk", "--variant", "aligned", *options.split(), *more]
    return subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout


def sections(elf):
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count, names = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * size) for index in range(count)]
    strings = elf[headers[names][1] :]
    return {strings[name:].split(b"\0", 1)[0].decode(): elf[at : at + length] for name, at, length in headers}


@pytest.mark.slow
@pytest.mark.parametrize(("sample", "options"), CASES)
def test_the_machine_code_is_the_same(tkc, nvcc, sample, options):
    plain, lined = (
        sections(compiled(tkc, sample, options, "--emit=cubin", *f)) for f in ([], ["--line-info"])
    )
    (code,) = (name for name in plain if name.startswith(".text."))
    assert lined[code] == plain[code]
    assert f"{sample}.tk".encode() in lined[".debug_line"] and ".debug_line" not in plain


@pytest.mark.parametrize(("sample", "options"), CASES[:2])
def test_instructions_lead_back_to_their_lines(tkc, nvcc, sample, options):
    ptx = compiled(tkc, sample, options, "--emit=ptx", "--line-info").decode()
    source = ROOT / f"samples/{sample}.tk"
    (file,) = re.findall(rf'\.file\s+(\d+) "{re.escape(str(source))}"', ptx)
    origins, origin, lines = {}, None, {"mma": set(), "cvt.rn.bf16x2": set()}
    for text in ptx.splitlines():
        if found := re.match(r"\s*\.loc\s+(\d+ \d+ \d+)(?:.*inlined_at (\d+ \d+ \d+))?", text):
            origin = origins[found[1]] = origins.get(found[2], found[2] or found[1])
            assert origin.split()[0] == file or origin.split()[1] == "0"  # 0 is no line.
        for name, seen in lines.items():
            if origin and re.search(rf"{name}(_async)?\.(sync|f32)", text):
                seen.add(source.read_text().splitlines()[int(origin.split()[1]) - 1].strip())
    assert lines == {"mma": {"acc += a[m, k] @ b[n, k].T"}, "cvt.rn.bf16x2": {"c[m, n] = acc"}}


def test_directives_are_all_that_is_added_and_end_with_the_device_code(tkc):
    plain, lined = (compiled(tkc, *CASES[0], *flags).decode() for flags in ([], ["--line-info"]))
    assert "#line" not in plain and re.sub(r"#line .*\n", "", lined) == plain
    number, last = [(n, text) for n, text in enumerate(lined.splitlines(), 1) if text.startswith("#line")][-1]
    assert last == f'#line {number + 1} "{CASES[0][0]}.cu"'
