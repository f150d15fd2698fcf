"""What tkc asks of the CUDA driver, and says when that fails, with a mock in the driver's place."""

import re
from pathlib import Path

import pytest

import environment
from driver.command import Cli

AXPY = "run axpy.tk -D M=20 -D N=40"


def test_no_driver(cli: Cli) -> None:
    if environment.has_gpu():
        pytest.skip("this machine has a driver")
    assert re.search(r"NVIDIA driver.*\nhelp: .*`--on sim`", cli(f"{AXPY} --on gpu", status=1))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MOCK_INIT": "100"}, "finds no GPU\nhelp: check CUDA_VISIBLE_DEVICES"),
        ({"MOCK_INIT": "803"}, "does not start: as asked (MOCK_ERROR)"),
        ({"MOCK_CAPABILITY": "61"}, "the Mock Card (sm_61) does not run code for sm_90a"),
    ],
)
def test_an_unusable_card_is_an_error_only_if_asked_for(
    mocked: Cli, variables: dict[str, str], message: str
) -> None:
    mocked.environment |= variables
    assert message in mocked(f"{AXPY} --on gpu", status=1)
    assert "ran axpy on sim" in mocked(AXPY)


def test_failures_on_the_card(mocked: Cli) -> None:
    assert "the driver refuses the compiled kernel" in mocked(AXPY, status=1, MOCK_LOAD="200")
    assert "as asked" in mocked(f"{AXPY} --out out=out.npy", status=1, MOCK_DOWNLOAD="700")
    assert "the GPU has 16 MiB free" in mocked("run axpy.tk -D M=2100 -D N=2000", status=1)
    assert not Path("out.npy").exists()


def test_check_catches_a_card_that_computes_nothing(mocked: Cli) -> None:
    output = mocked(f"{AXPY} --check --out out=out.npy", status=1)
    assert "ran axpy on gpu (Mock Card, sm_90a)" in output
    assert "`out` differs from the interpreter's" in output
    assert "800 of 800 elements differ; [0, 0] is " in output
    assert not Path("out.npy").exists()


def test_a_launch_is_what_the_ir_says(mocked: Cli) -> None:
    output = mocked("run gemm.tk -D M=512 -D N=256 -D K=136 --choice 0 --print-after all")
    grid = re.findall(r"grid .*symbol.*", output)[-1]
    launched = dict(re.findall(r"(\w+)=(\d+)", re.findall(r"(?m)^launch .*", output)[0]))
    for name in "threads", "shared_bytes", "cluster":
        assert re.search(rf"{name} = {launched.get(name, 1)}\b", grid)
    assert (launched["card"], launched["stream"]) == ("0", "0")
    assert ("early" in launched) == ("early" in grid)
    assert "swizzled bf16 map of 136 by 512, stride 272" in output


@pytest.mark.parametrize(("cluster", "ctas"), [("(2, 1)", 128), ("(4, 1)", 88), ("(1, 8)", 88)])
def test_a_persistent_grid_has_no_more_clusters_than_the_driver_says_fit(
    mocked: Cli, cluster: str, ctas: int
) -> None:
    """256 items take two waves if every SM can join a cluster, and three on the 120 that can."""
    hints = f"with cluster = {cluster}, ctas = 1, persistent = True, dynamic = False {{\n    var"
    Path("gemm.tk").write_text(Path("gemm.tk").read_text().replace("{\n    var", hints))
    assert f"launch ctas={ctas} " in mocked("run gemm.tk -D M=1024 -D N=1024 -D K=64 --choice 1")


@pytest.mark.parametrize(
    ("capability", "target"), [(87, "sm_86"), (103, "sm_103a"), (110, "sm_110a"), (121, "sm_121a")]
)
def test_each_card_gets_its_own_target(mocked: Cli, capability: int, target: str) -> None:
    output = mocked(AXPY, MOCK_CAPABILITY=str(capability))
    assert f"on gpu (Mock Card, {target})" in output and "warning" not in output


@pytest.mark.parametrize(("capability", "target"), [(109, "sm_89"), (150, "sm_121")])
def test_an_unknown_card_gets_ptx_and_a_warning(mocked: Cli, capability: int, target: str) -> None:
    mocked.environment["MOCK_CAPABILITY"] = str(capability)
    warning = f"warning: tkc has no target for the Mock Card (sm_{capability}), so it uses {target}"
    output = mocked(AXPY)
    assert warning in output and "assembling PTX" in output
    assert warning in mocked("axpy.tk")
    assert "warning" not in mocked(f"{AXPY} --arch sm_80")
    assert re.search(r"problem +card .*which tkc does not know", mocked("doctor", status=1))


@pytest.mark.parametrize(("capability", "rows", "bit"), [(90, 64, 1), (100, 64, 0), (100, 1024, 1)])
def test_blackwell_gets_maps_of_small_tensors_without_bit_85(
    mocked: Cli, capability: int, rows: int, bit: int
) -> None:
    """The mock's encoder sets every bit."""
    output = mocked(
        f"run gemm.tk -D M={rows} -D N={rows} -D K=64 --choice 0", MOCK_CAPABILITY=str(capability)
    )
    assert f" bit85={bit} " in output
