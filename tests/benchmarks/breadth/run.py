"""Races plainly written programs against PyTorch. A suite is a folder with problems.py and programs/.

    run.py --check [--simulate]     small sizes, on the CPU
    run.py [--small] [--json OUT]   on a GPU

With --grad, the differentiable problems run forward and backward: the float inputs require gradients, the
kernel is called as ever, and autograd is given fixed random cotangents.

Worker processes first compile everything, side by side. Then one problem is timed at a time: results are
checked, L2 is flushed before each call, CUDA events surround one call, rivals take turns, and the median
counts. A ratio is the best peer's time over tkc's, so above 1 tkc is faster. `first_call_s` is a compile time
only if TKC_CACHE_DIR starts empty.
"""

import argparse
import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from answers import Forward, ForwardAndBackward, WrongAnswer
from harness import PROBLEMS, Case, Function, Problem

import tkc

HERE = Path(__file__).resolve().parent
ROUNDS, CALLS = 3, 5
Row = dict[str, Any]


@dataclass(frozen=True)
class Suite:
    """A folder of problems, and how they are run. A process can load only one."""

    folder: Path
    grad: bool = False
    small: bool = False
    arch: str | None = None

    def problems(self) -> dict[str, Problem]:
        if not PROBLEMS:
            sys.path.insert(0, str(self.folder))
            importlib.import_module("problems")
        return {
            name: problem for name, problem in PROBLEMS.items() if problem.differentiable or not self.grad
        }

    def task(self, name: str, device: str) -> Forward:
        problem = self.problems()[name]
        case = problem.case(problem.small if self.small or device == "cpu" else problem.large, device)
        return ForwardAndBackward(case) if self.grad else Forward(case)

    def ours(self, name: str, case: Case) -> Function:
        kernel = tkc.load(self.folder / "programs" / f"{name}.tk", arch=self.arch)[name]
        return functools.partial(case.call, kernel)

    def summary(self, error: BaseException) -> str:
        lines = str(error).replace(f"{self.folder}{os.sep}", "").strip().splitlines()
        return f"{type(error).__name__}: {lines[0][:200] if lines else ''}"


# ---- On the CPU ----


def check(suite: Suite, name: str, simulate: bool) -> bool:
    task = suite.task(name, "cpu")
    want = task.expected()
    start = time.perf_counter()
    try:
        with tkc.simulate(arch=suite.arch or "sm_90a") if simulate else contextlib.nullcontext():
            task.verify(task.answer(suite.ours(name, task.case)), want)
    except (tkc.Error, WrongAnswer) as error:
        print(f"{name:24} FAILED {error}", flush=True)
        return False
    print(f"{name:24} ok {time.perf_counter() - start:5.1f} s", flush=True)
    return True


# ---- In a worker, on the GPU ----


@functools.cache
def task_and_rivals(suite: Suite, name: str) -> tuple[Forward, dict[str, Function]]:
    """The task and its rivals. They stay in the worker from `prepare` to `measure`."""
    task = suite.task(name, "cuda")
    case = task.case
    compiled = (
        {"compile": case.reference, **case.compiled} if case.compiles_backward or not suite.grad else {}
    )
    peers = {label: torch.compile(run, dynamic=False) for label, run in compiled.items()}
    return task, {"tkc": suite.ours(name, case), "eager": case.reference, **case.eager, **peers}


def prepare(suite: Suite, name: str) -> Row:
    """Calls each rival once, which compiles it. Failures are left for `measure` to report."""
    task, rivals = task_and_rivals(suite, name)
    row: Row = {}
    for label, run in rivals.items():
        start = time.perf_counter()
        with contextlib.suppress(Exception), warnings.catch_warnings(record=True) as caught:
            task.answer(run)
            row.setdefault("first_call_s", {})[label] = round(time.perf_counter() - start, 2)
            for warning in caught:
                if isinstance(warning.message, tkc.KernelWarning):
                    row.setdefault("warnings", {})[label] = suite.summary(warning.message)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return row


def measure(suite: Suite, name: str) -> Row:
    task, rivals = task_and_rivals(suite, name)
    want = task.expected()
    times: dict[str, list[float]] = {}
    failures: dict[str, str] = {}
    for label, run in rivals.items():
        try:
            task.verify(task.answer(run), want)
            times[label] = []
        except Exception as error:
            failures[label] = suite.summary(error)
    head_start = 20_000_000 if suite.grad else 4_000_000  # In cycles. Autograd keeps the host busier.
    flush = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
    for _ in range(ROUNDS):
        for label in times:
            events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(CALLS)]
            torch.cuda._sleep(head_start)  # Lets the host queue ahead, so that launch costs stay out.
            for start, end in events:
                flush.zero_()
                start.record()
                task.step(rivals[label], task.inputs)
                end.record()
            torch.cuda.synchronize()
            times[label] += [1000 * start.elapsed_time(end) for start, end in events]
    del flush, want
    torch.cuda.empty_cache()
    us = {label: round(statistics.median(samples), 1) for label, samples in times.items()}
    row: Row = {"device": torch.cuda.get_device_name(), "us": us, "failures": failures}
    if "tkc" in us and (peers := [label for label in us if label != "tkc"]):
        peer = min(peers, key=us.__getitem__)
        row |= {"best_peer": peer, "ratio": round(us[peer] / us["tkc"], 3)}
    return row


def serve(suite: Suite, pipe: Any) -> None:
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 64
    warnings.simplefilter("ignore", UserWarning)
    warnings.simplefilter("always", tkc.KernelWarning)
    while True:
        step, name = pipe.recv()
        try:
            pipe.send(step(suite, name))
        except Exception as error:
            pipe.send({"error": suite.summary(error)})


# ---- The race ----


class Worker:
    """A process that is replaced if a step fails or takes too long, so that no problem stops the rest."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.suite, theirs))
        self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()

    def run(self, step: Callable[[Suite, str], Row], name: str, seconds: float) -> Row:
        self.pipe.send((step, name))
        try:
            row: Row = (
                self.pipe.recv() if self.pipe.poll(seconds) else {"error": f"no answer in {seconds:g} s"}
            )
        except EOFError:
            row = {"error": "the process ended"}
        if "error" in row:
            self.stop()
            self.start()
        return row


def race(suite: Suite, names: list[str], jobs: int, seconds: float) -> Iterator[Row]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    workers = [Worker(suite) for _ in range(min(jobs, len(names)))]
    waiting = iter(reversed(names))  # Attention takes longest to compile, and is last.
    prepared: dict[str, tuple[Worker, Row]] = {}

    def work(worker: Worker) -> None:
        for name in waiting:
            prepared[name] = worker, worker.run(prepare, name, seconds)

    try:
        start = time.perf_counter()
        with ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(work, workers))
        print(f"compiled in {time.perf_counter() - start:.0f} s", flush=True)
        for name in names:
            worker, row = prepared[name]
            if "error" not in row:
                row |= worker.run(measure, name, seconds)
            problem = suite.problems()[name]
            yield {
                "name": name,
                "family": problem.family,
                "sizes": problem.small if suite.small else problem.large,
                "grad": suite.grad,
                **row,
            }
    finally:
        for worker in workers:
            worker.stop()


def describe(row: Row) -> str:
    ratio = f"{row['ratio']:5.2f}" if "ratio" in row else "    -"
    times = [f"{label} {us:g}" for label, us in row.get("us", {}).items()]
    failures = [f"[{label}: {text[:70]}]" for label, text in row.get("failures", {}).items()]
    return f"{row['name']:24}{ratio}  " + ", ".join([*times, *failures] or [row["error"]])


def report(rows: list[Row]) -> None:
    """The capped mean counts each ratio as at most 1, so that a win over a weak peer hides no loss."""
    timed = [row for row in rows if "ratio" in row]
    for family in (*dict.fromkeys(row["family"] for row in timed), "all"):
        if ratios := {row["name"]: row["ratio"] for row in timed if family in (row["family"], "all")}:
            mean = statistics.geometric_mean(ratios.values())
            capped = statistics.geometric_mean(min(r, 1) for r in ratios.values())
            under = ", ".join(
                f"{sum(r < bound for r in ratios.values())} under {bound}" for bound in (0.5, 0.8, 1.0)
            )
            worst = min(ratios, key=ratios.__getitem__)
            print(
                f"{family:12} geometric mean {mean:.2f}, capped {capped:.2f}, of {len(ratios):2}; {under}; "
                f"worst {worst} {ratios[worst]:.2f}"
            )
    if failed := len(rows) - len(timed):
        print(f"{failed} of {len(rows)} failed, and are in no mean")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--suite", type=Path, default=HERE, metavar="DIR", help="the suite; by default, this folder"
    )
    parser.add_argument(
        "--grad", action="store_true", help="run forward and backward, and check the gradients too"
    )
    parser.add_argument(
        "--check", action="store_true", help="compare the interpreter with PyTorch, at small sizes"
    )
    parser.add_argument(
        "--simulate", action="store_true", help="with --check, run the compiled code in the simulator"
    )
    parser.add_argument("--json", type=Path, metavar="OUT", help="where to write the results")
    parser.add_argument("--small", action="store_true", help="time the small sizes")
    parser.add_argument("--arch", help="the target, in place of the one that suits the GPU")
    parser.add_argument(
        "-k", action="append", metavar="TEXT", help="only names or families with this; may be repeated"
    )
    parser.add_argument(
        "--jobs", type=int, default=min(16, os.cpu_count() or 1), help="how many processes compile"
    )
    parser.add_argument(
        "--seconds", type=float, default=90, help="the most that one problem may take to compile"
    )
    options = parser.parse_args()
    if options.simulate and not options.check:
        parser.error("--simulate needs --check")
    if not (options.suite / "problems.py").is_file():
        parser.error(f"{options.suite} has no problems.py")
    suite = Suite(options.suite.resolve(), options.grad, options.small, options.arch)
    names = [
        n for n, p in suite.problems().items() if any(text in f"{n} {p.family}" for text in options.k or [""])
    ]
    if not names:
        parser.error("no problem matches")
    if options.check:
        passed = [check(suite, name, options.simulate) for name in names]
        print(f"{sum(passed)} of {len(passed)} passed")
        return 0 if all(passed) else 1
    rows: list[Row] = []
    for row in race(suite, names, options.jobs, options.seconds):
        rows.append(row)
        print(describe(row), flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    report(rows)
    return 0 if all("ratio" in row for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
