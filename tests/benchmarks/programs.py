"""The .tk programs that a benchmark races, and a cache of their shared libraries.

Nothing here needs a GPU or PyTorch, so the libraries can be built on one machine and run on another.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CONFORMANCE = ROOT / "tests" / "conformance"


@dataclass(frozen=True)
class Program:
    """One kernel of a file, with values for its constants. `name` labels its row of the table."""

    name: str
    source: Path
    kernel: str = ""
    defines: tuple[tuple[str, str], ...] = ()

    def kernels(self) -> list[str]:
        return re.findall(r"^kernel\s+(\w+)", self.source.read_text(), re.MULTILINE)

    def specialise(self, kernel: str, **constants: object) -> Program | None:
        """None if the file lacks the kernel, or this program gives a constant another value."""
        defines = dict(self.defines)
        for name, value in constants.items():
            if defines.setdefault(name, str(value)).lower() != str(value).lower():
                return None
        if kernel not in self.kernels():
            return None
        return replace(self, kernel=kernel, defines=tuple(defines.items()))

    def arguments(self, arch: str) -> list[str]:
        defines = [word for name, value in self.defines for word in ("-D", f"{name}={value}")]
        return [str(self.source), "--arch", arch, "--kernel", self.kernel, *defines]

    def file_stem(self, arch: str) -> str:
        words = [self.name, self.kernel, *(f"{name}_{value}" for name, value in self.defines), arch]
        return re.sub(r"[^\w-]+", "_", "-".join(words))


def parse_variant(text: str) -> Program:
    match = re.fullmatch(r"([^=]+)=([^,]+)((?:,\w+=[^,=]+)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"`{text}` is not NAME=FILE.tk[,DEFINE=VALUE...]")
    defines = tuple(re.findall(r",(\w+)=([^,]+)", match[3]))
    program = Program(match[1], Path(match[2]), defines=defines)
    if not program.source.is_file():
        raise argparse.ArgumentTypeError(f"{program.source} is not a file")
    if not program.kernels():
        raise argparse.ArgumentTypeError(f"{program.source} has no kernel")
    return program


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options that every GPU benchmark has."""
    parser.add_argument("--tkc", type=Path, default=ROOT / "build/bin/tkc", metavar="PATH")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument(
        "--tkc-flags",
        type=shlex.split,
        default=[],
        metavar="FLAGS",
        help="such as --tkc-flags=--variant=aligned",
    )
    parser.add_argument(
        "--libraries", type=Path, default=ROOT / "build/benchmarks", metavar="DIR", help="the cache"
    )
    building = parser.add_mutually_exclusive_group()
    building.add_argument("--build-only", action="store_true", help="needs neither a GPU nor PyTorch")
    building.add_argument("--no-build", action="store_true", help="uses the cache as it is, without tkc")
    parser.add_argument(
        "--variant",
        type=parse_variant,
        action="append",
        default=[],
        dest="variants",
        metavar="NAME=FILE.tk[,DEFINE=VALUE...]",
        help="races one more program with the same signature; may be repeated",
    )
    parser.add_argument("--only-variants", action="store_true", help="leaves out the standard programs")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also writes the measurements here")


def require_distinct(parser: argparse.ArgumentParser, names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        parser.error(f"two rows are named `{repeated[0]}`")


class BuildFailed(Exception):
    pass


def run_tkc(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        result = subprocess.run(command, capture_output=True, errors="replace")
    except OSError as error:
        raise BuildFailed(f"cannot run {command[0]}: {error.strerror}; run ./dev build") from error
    if result.returncode != 0:
        raise BuildFailed(result.stderr.strip() or f"exit status {result.returncode}")
    return result


def build(program: Program, library: Path, options: argparse.Namespace) -> None:
    """Printing CUDA is quick and nvcc is slow, so a library is stale only when its CUDA has changed."""
    command = [str(options.tkc), *program.arguments(options.arch), *options.tkc_flags]
    digest = hashlib.sha256(run_tkc(command).stdout.encode())
    for path in sorted([*(ROOT / "runtime/include").rglob("*.*"), HERE / "shared_library.py"]):
        digest.update(path.read_bytes())
    stamp = library.with_suffix(".sha256")
    if library.exists() and stamp.exists() and stamp.read_text() == digest.hexdigest():
        return
    warnings = run_tkc([*command, "--emit", "shared", "-o", str(library)]).stderr
    stamp.write_text(digest.hexdigest())
    print(f"built {library.name}\n{warnings}", end="", file=sys.stderr, flush=True)


def build_libraries(programs: Iterable[Program], options: argparse.Namespace) -> dict[Program, Path | None]:
    """Brings the cache up to date, in parallel. A program that does not build is reported, and gets None."""

    def obtain(program: Program) -> Path | None:
        library = (options.libraries / f"{program.file_stem(options.arch)}.so").resolve()
        try:
            if not options.no_build:
                build(program, library, options)
            elif not library.exists():
                raise BuildFailed("it is not in the cache; run with --build-only first")
        except BuildFailed as error:
            print(f"NOT BUILT: {library.name}: {error}", file=sys.stderr, flush=True)
            # The next --no-build must not time code that the compiler no longer produces.
            if options.tkc.exists():
                library.unlink(missing_ok=True)
            return None
        return library

    options.libraries.mkdir(parents=True, exist_ok=True)
    distinct = list(dict.fromkeys(programs))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(distinct, pool.map(obtain, distinct)))
