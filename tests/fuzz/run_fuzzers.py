"""Builds the fuzzers under ASan and UBSan, and runs each for a while. Run `./dev build` first."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from seeds import ROOT, SEEDS, dictionary


def configure(main: Path, folder: Path) -> None:
    """With the compiler, the LLVM and the CUDA headers of the main build."""
    wanted = "CMAKE_(?:(?:C|CXX)_COMPILER|EXE_LINKER_FLAGS|PREFIX_PATH)|LLVM_DIR|TKC_(?:CUDA_INCLUDE|UNITY)"
    lines = re.findall(rf"(?m)^((?:{wanted}):.*)$", (main / "CMakeCache.txt").read_text())
    settings = [f"-D{line}" for line in lines]
    subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", folder, "-DTKC_FUZZ=ON", *settings], check=True)


def build(folder: Path, names: list[str]) -> None:
    jobs = os.environ.get("TKC_JOBS", str(os.cpu_count()))
    targets = [f"fuzz_{name}" for name in names]
    subprocess.run(["cmake", "--build", folder, "-j", jobs, "--target", *targets], check=True)


def fuzz(name: str, tkc: Path, folder: Path, seconds: int) -> bool:
    corpus, log = folder / "corpus" / name, folder / f"{name}.log"
    if not corpus.exists():
        seeds = [seed for seed in SEEDS[name](tkc) if seed]
        corpus.mkdir(parents=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed{number}").write_bytes(seed)
    words = folder / f"{name}.dict"
    words.write_text(dictionary(name))
    options = [
        f"-dict={words}",
        f"-max_total_time={seconds}",
        "-max_len=16384",
        f"-artifact_prefix={folder}/{name}-",
    ]
    # Work up to the language's limits takes minutes under the sanitizers.
    options += ["-timeout=300", "-rss_limit_mb=4096", "-print_final_stats=1"]
    with log.open("w") as output:
        done = subprocess.run([folder / "bin" / f"fuzz_{name}", corpus, *options], stderr=output, check=False)
    text = log.read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or ["0"]
    edges = re.findall(r"cov: (\d+)", text) or ["0"]
    outcome = f"FAILED; see {log}" if done.returncode else "clean"
    print(f"{name}: {runs[0]} inputs, {edges[-1]} edges, {outcome}", flush=True)
    for line in re.findall(r"(?m)^.*(?:ERROR: |runtime error: |Test unit written).*", text):
        print(" ", line)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUZZER", help=f"of {', '.join(SEEDS)}; all by default")
    parser.add_argument("--seconds", type=int, default=60, help="for each; 60 by default")
    parser.add_argument(
        "--build-dir", type=Path, default=Path(os.environ.get("TKC_BUILD_DIR", ROOT / "build"))
    )
    options = parser.parse_args()
    names = options.names or list(SEEDS)
    if unknown := set(names) - set(SEEDS):
        parser.error(f"there is no fuzzer {min(unknown)}")
    folder = options.build_dir / "fuzz"
    configure(options.build_dir, folder)
    build(folder, names)
    clean = [fuzz(name, options.build_dir / "bin" / "tkc", folder, options.seconds) for name in names]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
