"""Products of odd extents, types and alignments agree with the interpreter, on each path that serves them."""

import subprocess

import pytest

GEMM = """
kernel gemm(a: {element}[M, K], b: {element}[{b_shape}]) -> (c: {result}[M, N]{initial}) {{
  grid m in tiles(M, {bm}), n in tiles(N, {bn}) {{
    var acc = zeros(f32[{bm}, {bn}])
    for k in tiles(K, {bk}) {{
      acc += {product}
    }}
    {store}
  }}
}}
"""
ATTENTION = """
kernel attention(q: bf16[B, NQ, {d}], k: bf16[B, {keys}, {d}], v: bf16[B, {keys}, {d}])
    -> (o: bf16[B, NQ, {d}]) {{
  grid b in range(B), m in tiles(NQ, {bm}) {{
    o[b, m] = bf16(softmax(q[b, m] @ k[b].T * 0.1, 1)) @ v[b]
  }}
}}
"""
WINDOWS = """
kernel windows(x: bf16[B, 49, 24]) -> (o: bf16[B, 49, 24]) {
  grid b in range(B) { o[b] = bf16(x[b] @ x[b].T * 0.1) @ x[b] }
}
"""
PIXELS = """
kernel pixels(x: bf16[H, W, 64], w: bf16[C, 64]) -> (y: bf16[H, W, C]) {{
  grid i in tiles(H, {h}), j in tiles(W, {w}), c in tiles(C, 64) {{
    y[i, j, c] = reshape(reshape(x[i, j], ({h} * {w}, 64)) @ w[c].T, ({h}, {w}, 64))
  }}
}}
"""
THROUGH_TEMP = """
kernel twice(x: bf16[M, 64], up: bf16[H, 64], down: bf16[64, H]) -> (y: f32[M, 64]) {
  temp hidden: bf16[M, H]
  grid m in tiles(M, 64), h in tiles(H, 64) { hidden[m, h] = x[m] @ up[h].T * 0.1 + 1 }
  grid m in tiles(M, 64) {
    var acc = zeros(f32[64, 64])
    for h in tiles(H, 64) { acc += hidden[m, h] @ (down[:, h] + 1).T }
    y[m] = acc
  }
}
"""
SHIFTED = """
kernel taps(x: {element}[64, L], w: {element}[3, 64, 64]) -> (y: f32[64, L]) {{
  grid l in tiles(L, 112) {{
    var acc = zeros(f32[64, 112])
    for r in range(3) {{ acc += w[r] @ x[:, l + (r - 1)] }}
    y[:, l] = acc
  }}
}}
"""
MIRRORED = """
kernel mirrored(a: bf16[N, 64]) -> (c: bf16[N, N]) {
  grid m in tiles(N, 128), n in tiles(m.end, 128) {
    let acc = a[m] @ a[n].T
    c[m, n] = acc
    if n.start < m.start { c[n, m] = acc.T }
  }
}
"""
INTERLEAVED = """
kernel parts(a: bf16[M, K, 2], b: bf16[64, K]) -> (c: f32[M, 64]) {
  grid m in tiles(M, 64) {
    var acc = zeros(f32[64, 64])
    for k in tiles(K, 64) { acc += a[m, k, 0] @ b[:, k].T - a[m, k, 1] @ b[:, k].T }
    c[m] = acc
  }
}
"""
BATCHED = """
kernel batched(a: {element}[B, {m}, {k}], b: {element}[B, {k}, {n}]) -> (c: f32[B, {m}, {n}]) {{
  grid i in tiles(B, {batch}) {{ c[i] = a[i] @ b[i] }}
}}
"""


def gemm(**changes):
    usual = {"element": "bf16", "result": "bf16", "initial": "", "bm": 128, "bn": 128, "bk": 64}
    usual |= {"b_shape": "N, K", "product": "a[m, k] @ b[n, k].T", "store": "c[m, n] = acc"}
    return GEMM.format(**usual | changes)


KN = {"b_shape": "K, N", "product": "a[m, k] @ b[k, n]"}
F32 = {"element": "f32", "result": "f32", "bm": 64, "bn": 64, "bk": 32}
CASES = {
    "odd_k": (gemm(), "M=130 N=136 K=131"),
    "odd_everything": (gemm(**KN), "M=390 N=261 K=77"),
    "odd_f32_result": (gemm(result="f32", bm=64), "M=70 N=131 K=64"),
    "odd_atomics": (gemm(result="f32", initial=" = 0", store="atomic_max(c[m, n], acc)"), "M=70 N=131 K=64"),
    "shifted_store": (gemm(initial=" = 0", store="view d = c[:, 3:]\nd[m, n] = acc"), "M=260 N=264 K=64"),
    "rounded": (gemm(**F32 | KN | {"product": "tf32(a[m, k]) @ tf32(b[k, n])"}), "M=70 N=72 K=67"),
    "rounded_transpose": (gemm(**F32, product="tf32(a[m, k]) @ tf32(b[n, k].T)"), "M=70 N=72 K=64"),
    "f32": (gemm(**F32 | KN), "M=70 N=72 K=67"),
    "f32_transposed": (gemm(**F32), "M=70 N=72 K=96"),
    "narrow_heads": (ATTENTION.format(d=40, keys=77, bm=128), "B=2 NQ=136"),
    "wide_heads": (ATTENTION.format(d=72, keys=49, bm=64), "B=2 NQ=70"),
    "odd_heads": (ATTENTION.format(d=37, keys=100, bm=64), "B=1 NQ=70"),
    "windows": (WINDOWS, "B=3"),
    "pixels": (PIXELS.format(h=8, w=16), "H=9 W=17 C=72"),
    "odd_pixels": (PIXELS.format(h=16, w=8), "H=17 W=9 C=67"),
    "through_temp": (THROUGH_TEMP, "M=70 H=131"),
    "interleaved": (INTERLEAVED, "M=70 K=72"),
    "shifted": (SHIFTED.format(element="bf16"), "L=240"),
    "shifted_bytes": (SHIFTED.format(element="e4m3"), "L=240"),
    "padded_rows": (gemm(bm=112), "M=230 N=136 K=64"),
    "odd_padded_rows": (gemm(bm=112), "M=230 N=133 K=64"),
    "mirrored": (MIRRORED, "N=264"),
    "odd_mirrored": (MIRRORED, "N=261"),
    "tiny_batches": (BATCHED.format(element="bf16", m=4, k=4, n=4, batch=256), "B=300"),
    "batched_dots": (BATCHED.format(element="f32", m=1, k=512, n=2, batch=4), "B=6"),
}
EXECUTORS = [
    *(
        pytest.param(["--on", "sim", "--sms", "2", "--arch", arch], marks=pytest.mark.slow, id=arch)
        for arch in ("sm_80", "sm_90a", "sm_100a")
    ),
    pytest.param(["--on", "gpu"], marks=pytest.mark.gpu, id="gpu"),
    pytest.param(["--on", "gpu", "--arch", "sm_80"], marks=pytest.mark.gpu, id="gpu-sm_80"),
]


@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("options", EXECUTORS)
@pytest.mark.parametrize("case", CASES)
def test_an_odd_product_is_right(tkc, tmp_path, case, options):
    source, extents = CASES[case]
    program = tmp_path / "odd.tk"
    program.write_text(source)
    defines = [f"-D{extent}" for extent in extents.split()]
    done = subprocess.run(
        [tkc, "run", program, "--check", *defines, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
