"""Several targets in one output, namespaces and depfiles. tests/package builds and runs such outputs."""

from pathlib import Path

import pytest

from driver.command import Cli


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--arch sm_80,sm_90a --emit ptx", "take several targets"),
        ("--arch sm_80,sm_91", "no target `sm_91`"),
        ("--arch ,", "names no target"),
        ("--namespace a::class", "not a name that is safe"),
        ("--namespace a::", "not a name that is safe"),
        ("--namespace half", "not a name that is safe"),
        ("--depfile axpy.d", "needs an output file"),
        ("--depfile axpy.tk -o axpy.cu", "would replace the input"),
    ],
)
def test_wrong_usage(cli: Cli, options: str, message: str) -> None:
    assert message in cli(f"axpy.tk {options}", 2)


def test_the_order_of_targets_does_not_matter(cli: Cli) -> None:
    cuda = cli("axpy.tk --arch sm_80,sm_90a,sm_120,sm_120a")
    assert cuda == cli("axpy.tk --arch sm_90,sm_120a,sm_120,sm_80,sm_90a")
    calls = [cuda.index(f"return {name}::dispatch(") for name in ("sm_120a", "sm_120", "sm_90a", "sm_80")]
    assert calls == sorted(calls)


def test_targets_must_agree_on_the_parameters(cli: Cli) -> None:
    Path("k.tk").write_text("const D = 8 if arch > 80 else 4\nkernel k(x: f32[D]) { }")
    assert "differ between sm_90a and sm_80" in cli("k.tk --arch sm_80,sm_90a", 1)


def test_a_depfile_lists_what_was_read(cli: Cli) -> None:
    Path("a $#.tk").write_text('import "b.tk"')
    Path("b.tk").touch()
    Path("k.tuning.jsonl").touch()
    Path("k.tk").write_text('import "a $#.tk"\nimport "attention.tk"\nkernel k() { }')
    cli("k.tk -o k.cu --depfile k.d")
    rule = Path("k.d").read_text().replace(f"{cli.folder}/", "")
    assert rule == "k.cu: \\\n  k.tk \\\n  a\\ $$\\#.tk \\\n  b.tk \\\n  k.tuning.jsonl\n"
