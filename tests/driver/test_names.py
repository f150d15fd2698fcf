"""Names that C++ or CUDA already use stay names in generated code, and text stays text."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from driver.command import Cli

pytestmark = pytest.mark.slow

RESERVED = """and assert break const continue else False fn for grid if import in inout is kernel let None
not or require return temp True tune var view while with"""
KEYWORDS = """alignas asm auto char class co_await concept default delete double float friend goto int long
namespace new nullptr operator register restrict signed sizeof static struct template this typeof
union void"""
BUILT_IN = "threadIdx blockIdx warpSize gridDim printf main std tk linux unix lane warp smem defined"
# Each is declared at the top level, as something other than a function.
GLOBAL = "half float2 uint4 dim3 size_t uint8_t uint timezone signgam nv va_list tk_options exp select"
GLOBAL += " CUdevice CUtensorMap cuuint64_t cpu_set_t Steps"


def macros(nvcc: Path, headers: str) -> list[str]:
    """Those that generated code sees, but for the thousands in capitals, of which a few stand in."""
    Path("empty.cu").write_text('#include "tk/call.h"\n#include "tk/device.cuh"\n')
    command = [str(nvcc), "-E", "-Xcompiler=-dM", f"-I{headers}", "empty.cu"]
    defined = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    names = set(re.findall(r"^#define ([A-Za-z]\w*)", defined, re.MULTILINE)) - set(RESERVED.split())
    assert {"alloca", "stdin", "EOF"} <= names
    usual = [name for name in names if not re.match(r"[A-Z][A-Z0-9_]{2}|cuda[A-Z]", name)]
    return [*sorted(usual), "EOF", "NULL", "M_PIf", "TK_TRY", "cudaStreamDefault", "__CUDA_ARCH__", "_"]


def test_every_kind_of_name_compiles(cli: Cli, nvcc: Path) -> None:
    headers = cli("headers").strip()
    names = [*macros(nvcc, headers), *f"{KEYWORDS} {BUILT_IN} {GLOBAL}".split()]
    names = [name for name in dict.fromkeys(names) if name != "_"]
    locals_ = "".join(f"let {name} = y[i] + 1\ny[i] = {name} * {name}\n" for name in names)
    parameters = ", ".join(f"{name}: f32" for name in names)
    Path("names.tk").write_text(
        f"kernel of_locals(inout y: f32[N]) {{ grid i in range(N) {{\n{locals_}}} }}\n"
        f"kernel of_parameters({parameters}) -> (y: f32[1]) {{\n"
        f"grid _ in range(1) {{ y[0] = {' + '.join(names)} }} }}\n"
        + "".join(f"kernel {name}() {{ }}\n" for name in names)
    )
    cli("names.tk --arch sm_80 --variant general -o names.cu")
    subprocess.run([nvcc, "-arch=sm_80", f"-I{headers}", "-ptx", "names.cu"], check=True)
    assert "tk::Status half_(" in Path("names.h").read_text()


TEXTS = ["100% %s %n", 'a "quote" and \\"', "*/ /* // ??/", "{} {{ é 漢 \\", "$(x) `y`"]


@pytest.mark.parametrize("on", ["ref", "sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_text_stays_text(cli: Cli, nvcc: Path, on: str) -> None:
    def literal(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    # Source lines and paths go into comments, and into `#line` directives.
    source = Path('a "*/ $(x) %s é\\/k`;.tk')
    source.parent.mkdir(parents=True)
    source.write_text(
        "kernel k(n: i32) -> (y: i32[1]) {\n"
        + "".join(f"require n > 0, {literal(text)}\n" for text in TEXTS)
        + "grid _ in range(1) {\n"
        + "".join(f"print({literal(text)}, n)\nassert n > 0, {literal(text)}  # {text}\n" for text in TEXTS)
        + "y[0] = n  # \\\n} }"
    )

    def tkc(*arguments: str | Path) -> str:
        command = [cli.program, *arguments, "--debug", "--line-info"]
        return subprocess.run(
            command, env=cli.environment, check=True, stdout=subprocess.PIPE
        ).stdout.decode()

    output = tkc("run", source, "--on", on, "-D", "n=7", "--out", "y=y.npy")
    assert output.splitlines()[: len(TEXTS)] == [f"{text} 7" for text in TEXTS]
    assert np.load("y.npy") == [7]
    if on == "sim":
        tkc(source, "-o", source.with_suffix(".o"))
        assert all(text.encode() in source.with_suffix(".o").read_bytes() for text in TEXTS)
