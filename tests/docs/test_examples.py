"""Runs each example of the manual, page by page, in a folder that stands for the reader's.

    tk, tkir      passes `tkc check`; if its first line names a file, it is saved as that
    sh, console   each `tkc` command runs, and a console's output is compared
    python        runs, after the page's earlier ones
    cpp, c        compiles against the headers that tkc writes
    json          parses
    cmake         configures, as one project with the page's others
    text          is not an example: it is output, or a scheme

Without a GPU, what needs one is only parsed. The files in context/ give what a page takes for granted,
such as the tensors that it calls `q`.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from docs.manual import PAGES, examples_in, first_missing
from environment import ROOT, has_gpu

CONTEXT = Path(__file__).parent / "context"
LANGUAGES = {"tk", "tkir", "sh", "console", "python", "cpp", "c", "cmake", "json", "text"}
EXAMPLES = [example for page in PAGES for example in examples_in(page)]
NEEDS_GPU = re.compile(r"^tkc (bench|tune)|--on gpu|\.tune\(")


def pages_with(*languages):
    pages = dict.fromkeys(example.page for example in EXAMPLES if example.language in languages)
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def folder(page, tmp_path, tkc, build_dir, monkeypatch):
    """The repository's programs, the files that the page shows, and tkc on PATH."""
    for name in ("samples", "stdlib"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    for name in ("matmul.tk", "attention.tk"):
        shutil.copy(ROOT / "samples" / name, tmp_path)
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.ones((16, 32), np.float32))
    for example in examples_in(page):
        if example.file_name:
            (tmp_path / example.file_name).write_text(example.text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tkc.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(build_dir / "python"), prepend=os.pathsep)
    monkeypatch.setenv("TKC_CACHE_DIR", str(build_dir / "tests/cache/tkc"))
    return tmp_path


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900)
    return done.returncode, done.stdout


def test_each_example_has_a_language_and_json_parses():
    assert [example.place for example in EXAMPLES if example.language not in LANGUAGES] == []
    assert all(json.loads(example.text) for example in EXAMPLES if example.language == "json")


@pages_with("tk", "tkir")
def test_programs_are_valid(page, folder):
    for example in examples_in(page):
        if example.language in ("tk", "tkir"):
            path = folder / (example.file_name or f"line_{example.line}.{example.language}")
            path.write_text(example.text)
            status, output = run("tkc", "check", path)
            assert status == 0, f"{example.place}\n{output}"


def check_command(command, shown):
    words = shlex.split(command, comments=True)
    if words[0] != "tkc":  # Builds, installs and benchmarks have tests of their own.
        named = [word for word in words if re.match(r"(\./)?(dev|\.ci|tests|samples|stdlib)\b[\w./]*$", word)]
        assert [path for path in named if not (ROOT / path).exists()] == []
        return
    # nvcc takes minutes over a whole file of kernels, so this stops at the CUDA. tests/driver goes on.
    status, output = run(*(re.sub(r"\.s?o$", ".cu", word) for word in words))
    if NEEDS_GPU.search(command) and not has_gpu():
        assert status == 1 and re.search("driver|GPU", output), output  # The usage, at least, is right.
        return
    assert status == int(any("error: " in line for line in shown)), output
    assert first_missing(shown, output) is None, output


@pytest.mark.slow
@pages_with("sh", "console")
def test_commands_work(page, folder, nvcc):
    for example in examples_in(page):
        for command, shown in example.commands() if example.language in ("sh", "console") else []:
            print(f"{example.place}: {command}")
            check_command(command, shown)


@pytest.mark.slow
@pages_with("python")
def test_python_runs(page, folder):
    pytest.importorskip("torch")
    context = CONTEXT / f"{page.stem}.py"
    parts = [context.read_text()] if context.exists() else []
    for example in examples_in(page):
        if example.language == "python":
            compile(example.text, example.place, "exec")
            parts += [example.text] if has_gpu() or not NEEDS_GPU.search(example.text) else []
    (folder / "examples.py").write_text("\n".join(parts))
    status, output = run(sys.executable, "examples.py")
    assert status == 0, output


@pytest.mark.slow
@pages_with("c", "cpp")
def test_calls_compile(page, folder, cxx):
    for program in ("matmul.tk", "tests/conformance/gemm/split_k.tk"):
        assert run("tkc", program, "--choice", "0", "-o", f"{Path(program).stem}.cu")[0] == 0
    assert run("tkc", "headers", ".")[0] == 0
    for example in examples_in(page):
        if example.language in ("c", "cpp") and not example.file_name:
            body = re.sub(r"#include .*\n", "", example.text)
            Path("call").write_text(
                f"{(CONTEXT / f'{page.stem}.txt').read_text()}void f(void) {{\n{body}}}\n"
            )
            language = ["-xc"] if example.language == "c" else ["-xc++", "-std=c++17"]
            status, output = run(cxx, *language, "-fsyntax-only", "-I.", "call")
            assert status == 0, f"{example.place}\n{output}"


@pytest.mark.slow
@pages_with("cmake")
def test_projects_configure(page, folder, build_dir, cxx, nvcc):
    cmake = shutil.which("cmake") or pytest.skip("needs CMake")
    examples = [example.text for example in examples_in(page) if example.language == "cmake"]
    Path("main.cpp").write_text("int main() {}\n")
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\n" + "".join(examples)
    )
    options = [
        f"-DCMAKE_PREFIX_PATH={build_dir}",
        f"-DCMAKE_CXX_COMPILER={cxx}",
        f"-DCUDAToolkit_ROOT={nvcc.parents[1]}",
    ]
    status, output = run(cmake, "-B", "out", *options)
    assert status == 0, output


def test_shown_output_must_be_printed_in_order():
    printed = "ran add on sim\nz: f32[3000] = 1.5, 2\n"
    assert first_missing(["ran add on ...", "...", "z:  f32[30] = ..."], printed) is None
    assert first_missing(["z: ...", "ran ..."], printed) == "ran ..."
    assert first_missing(["ran add"], printed) == "ran add"
