"""Calls on JAX's arrays, eagerly and under its transforms, against jax.numpy."""

import contextlib
import functools
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tkc

jax = pytest.importorskip("jax")
jnp = jax.numpy
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Other tests share the GPU.
jax.config.update("jax_num_cpu_devices", 2)

PROGRAMS = Path(__file__).with_name("programs.tk")
programs = tkc.load(PROGRAMS)
kernels = tkc.compile("""
kernel wave<F, POWER = 1>(x: F[N], w: f32[N], bias: f32[N] = None, by: f32 = 2) -> (y: F[N], place: i32[N]) {
  grid n in tiles(N, 64) {
    let value = by * sin(f32(x[n])) * w[n] ** POWER
    y[n] = value if bias is None else value + bias[n]
    place[n] = n.index
  }
}

kernel in_place(inout x: f32[N], w: f32[N]) -> (y: f32[N]) {
  grid n in tiles(N, 64) {
    x[n] = x[n] * x[n] * w[n]
    y[n] = sin(x[n])
  }
}

kernel head(x: f32[N]) -> (y: f32[COUNT]) { grid n in tiles(COUNT, 64) { y[n] = 3 * x[n] } }

kernel half_detached(x: f32[N]) -> (y: f32[N]) {
  grid n in tiles(N, 64) { y[n] = x[n] * x[n] * detach(x[n]) }
}

kernel with_bits(x: f32[N]) -> (y: f32[N], flipped: f32[N], narrow: e4m3[N]) {
  grid n in tiles(N, 64) {
    y[n] = x[n] * x[n]
    flipped[n] = bitcast(bitcast(x[n], i32) ^ 1, f32)
    narrow[n] = x[n]
  }
}

kernel racy(x: f32[N]) -> (y: f32[1]) { grid i in range(N) { y[0] = x[i] } }
""")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    device = jax.devices(request.param)[0]
    with jax.default_device(device):
        yield device


def normal(*shapes, dtype=jnp.float32):
    generator = np.random.default_rng(0)
    return [jnp.asarray(generator.standard_normal(shape).astype(dtype)) for shape in shapes]


def assert_close(ours, theirs, tolerance=1e-4):
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert isinstance(one, jax.Array) and (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(np.asarray(one, "f8"), np.asarray(other, "f8"), tolerance, tolerance)


def pulled_back(function, *inputs):
    """The outputs, and the inputs' gradients."""

    @jax.jit
    def both(*inputs):
        outputs, pull = jax.vjp(function, *inputs)
        return outputs, pull(
            jax.tree.map(
                lambda each: jnp.cos(jnp.arange(each.size) * 1.0).reshape(each.shape).astype(each.dtype),
                outputs,
            )
        )

    return both(*inputs)


def wave(x, w, **others):
    return kernels.wave(x, w, **others)[0]


def plain_wave(x, w, bias=0, by=2, POWER=1):
    return by * jnp.sin(x) * w**POWER + bias


def plain_in_place(x, w):
    return jnp.sin(x * x * w), x * x * w


@pytest.mark.parametrize("mode", ["eager", "jit", "jit disabled"])
def test_a_call_gives_jax_arrays(place, mode):
    x, y, bias = normal((5, 40), (5, 40), 40)
    call = functools.partial(programs.axpy, alpha=-3, ACT="relu", BM=8)
    with jax.disable_jit(mode == "jit disabled"):
        found = (jax.jit(call) if mode == "jit" else call)(np.asarray(x), y, bias)
    assert found.devices() == {place}
    assert_close(found, jax.nn.relu(y - 3 * x + bias))


def test_each_scalar_has_its_own_executable():
    ones = jnp.ones(3)
    found = [wave(ones, ones, by=by)[0] for by in (0.0, -0.0, np.float32(1), jnp.array(2))]
    assert np.signbit(found).tolist() == [False, True, False, False]
    np.testing.assert_allclose(found, np.sin(1) * np.array([0, 0, 1, 2]), 1e-5)


def test_temps_and_fills(place):
    (x,) = normal(200)
    y, echo = programs.two_steps(x, 2, big=2**40)
    assert_close(y, 2 * (x + x[-1] + 3))
    assert np.asarray(echo).tolist() == [2**40]
    for _ in range(2):  # The counter starts at zero each time.
        assert programs.count(x)[0] == (np.asarray(x) > 0).sum()


def test_narrow_types(place):
    x = jnp.asarray(np.tile(np.float32([0, 0.5, -6, 3]), (3, 16)))
    packed, scales = programs.pack(x)
    assert (packed.dtype, packed.shape, scales.shape) == (jnp.uint8, (3, 32), (128, 4))
    assert_close(programs.unpack(packed, scales), x)


def test_a_kernel_without_tensors(place):
    found = programs.iota(3, N=4, device=place)
    assert found.devices() == {place} and found.tolist() == [3, 4, 5, 6]


def test_an_inout_tensor_is_returned_and_not_written(place):
    x, w = normal(70, 70)
    before = np.array(x)
    assert_close(kernels.in_place(x, w), plain_in_place(x, w))
    assert_close(jax.jit(lambda x: programs.increase(*[x * 2] * 2))(x), 4 * x)
    np.testing.assert_array_equal(x, before)


def test_a_donated_inout_tensor_is_not_copied(place):
    x, w = (each + 0 for each in normal(70, 70))
    address, expected = x.unsafe_buffer_pointer(), x + w
    found = jax.jit(programs.increase, donate_argnums=0)(x, w)
    assert_close(found, expected)
    assert found.unsafe_buffer_pointer() == address


def test_a_chain_of_calls_in_a_loop(place):
    """It is long enough for XLA to make a CUDA graph of it. One call launches nothing."""

    def chain(two_steps, copy, x):
        def step(x, _):
            for _ in range(3):
                x = jnp.sin(two_steps(x + jnp.concatenate([copy(x[:0]), copy(x)])))
            return x, x

        return jax.lax.scan(step, x, length=2)

    ours = jax.jit(functools.partial(chain, lambda x: programs.two_steps(x, 1)[0] / 8, programs.copy))
    theirs = jax.jit(functools.partial(chain, lambda x: (x + x[-1] + 3) / 8, jnp.copy))
    for x in normal(200, 200, 200):
        assert_close(ours(x), theirs(x))


CASES = {
    "defaults": (wave, plain_wave, [70, 70]),
    "keywords": (
        lambda x, w, bias: wave(x, w, bias=bias, by=0.5, POWER=3),
        lambda x, w, bias: plain_wave(x, w, bias, 0.5, 3),
        [70, 70, 70],
    ),
    "one of two inputs": (lambda w: wave(jnp.ones(70), w), lambda w: plain_wave(jnp.ones(70), w), [70]),
    "inout": (kernels.in_place, plain_in_place, [70, 70]),
    "one of two outputs": (lambda *x: kernels.in_place(*x)[1], lambda *x: plain_in_place(*x)[1], [70, 70]),
    "extents": (lambda x: kernels.head(x, COUNT=5), lambda x: 3 * x[:5], [70]),
    "an output without a derivative": (lambda x: kernels.with_bits(x)[0], jnp.square, [70]),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients(place, case):
    ours, theirs, shapes = CASES[case]
    assert_close(pulled_back(ours, *normal(*shapes)), pulled_back(theirs, *normal(*shapes)))


def total(function):
    return lambda *inputs: (function(*inputs) ** 2).sum()


TRANSFORMS = {
    "eager grad": lambda f, x, w: jax.grad(total(f), (0, 1))(x[0], w),
    "vmap": lambda f, x, w: jax.vmap(f, (1, None))(x.T, w),
    "vmap of nothing": lambda f, x, w: jax.vmap(f, (0, None))(x[:0], w),
    "vmap of grad": lambda f, x, w: jax.jit(jax.vmap(jax.grad(total(f), 1), (0, None)))(x, w),
    "grad of vmap": lambda f, x, w: pulled_back(jax.vmap(f, (0, None)), x, w),
    "grad of scan": lambda f, x, w: pulled_back(
        lambda x, w: jax.lax.scan(lambda w, x: (f(x, w), None), w, x)[0], x, w
    ),
    "checkpoint": lambda f, x, w: pulled_back(jax.checkpoint(f), x[0], w),
    "second derivative": lambda f, x, w: pulled_back(jax.grad(total(f), (0, 1)), x[0], w),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(place, transform):
    inputs = normal((3, 70), 70)
    assert_close(TRANSFORMS[transform](wave, *inputs), TRANSFORMS[transform](plain_wave, *inputs))


@pytest.mark.slow
def test_attention(place):
    def plain(q, k, v):
        q, k, v = (each.astype("float32").swapaxes(1, 2) for each in (q, k, v))
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2).astype("bfloat16")

    length = 1000 if place.platform == "gpu" else 40
    inputs = normal((1, 2, length, 64), (1, 1, length, 64), (1, 1, length, 64), dtype=jnp.bfloat16)
    attention = tkc.library("attention").attention
    ours = pulled_back(lambda *inputs: attention(*inputs, CAUSAL=True)[0], *inputs)
    assert_close(ours, pulled_back(plain, *inputs), 3e-2)


@pytest.mark.parametrize("sharding", ["auto", "explicit", "shard_map"])
def test_sharded_arrays(sharding):
    kind = jax.sharding.AxisType.Auto if sharding == "auto" else jax.sharding.AxisType.Explicit
    mesh = jax.make_mesh((2,), ("i",), (kind,), devices=jax.devices("cpu"))
    x, w = map(np.asarray, normal(8, 4 if sharding == "shard_map" else 8))
    ours = (
        jax.shard_map(wave, mesh=mesh, in_specs=(jax.P("i"), jax.P()), out_specs=jax.P("i"))
        if sharding == "shard_map"
        else wave
    )
    expected = jax.value_and_grad(total(lambda x, w: plain_wave(x, jnp.resize(w, 8))), (0, 1))(x, w)
    with jax.set_mesh(mesh):
        found = jax.jit(jax.value_and_grad(total(ours), (0, 1)))(jax.device_put(x, jax.P("i")), w)
    assert_close(found, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: programs.increase(x, x[:2]), r"(?s)programs.tk:\d+.*`by`"),
        (lambda x: programs.increase(x, x.astype(int)), "`by` must hold f32"),
        (lambda x: programs.increase(x), "needs a value for `by`"),
        (lambda x: programs.increase(x, [1, 2, 3]), "`by` must be an array of JAX or NumPy"),
        (lambda x: programs.increase(np.ones(3, "f4"), x), "would not write the NumPy array `x`"),
        (lambda x: programs.copy(x, y=x), "takes no tensor for `y`"),
        (lambda x: programs.copy(x, z=1), "has no `z`"),
        (lambda x: programs.copy(x[0]), "`x`"),
        (lambda x: programs.copy(x.astype("complex64")), "holds complex64"),
        (lambda x: programs.copy(x, device="cuda"), "must be one of `jax.devices"),
        (lambda x: wave(x, x, by=x[0]), "the scalar `by` is traced"),
        (lambda x: wave(x, x, by="much"), "`by` must be a number"),
    ],
)
def test_bad_arguments_are_refused_while_tracing(call, message):
    with pytest.raises(tkc.ArgumentError, match=message):
        jax.eval_shape(call, jax.ShapeDtypeStruct((3,), "float32"))


def test_gradients_that_do_not_exist():
    x = jax.ShapeDtypeStruct((3,), "float32")
    for function, message in [
        (lambda x: kernels.with_bits(x)[1], r"(?s)`with_bits`.*<source>:\d+.*bitcast"),
        (lambda x: kernels.with_bits(x)[2].astype("float32"), "`narrow`"),
        (jax.grad(total(kernels.half_detached)), "no second derivative.*`detach`"),
    ]:
        with pytest.raises(tkc.GradientError, match=message):
            jax.eval_shape(jax.grad(total(function)), x)
    with pytest.raises(tkc.GradientError, match="no forward-mode derivative"):
        jax.jit(lambda x: jax.jvp(programs.copy, [x], [x])).lower(x)


def test_one_trace_serves_gradients_by_different_inputs():
    inputs = normal(9, 9)
    ours = jax.jit(total(wave))
    for wrt in 0, 1, (0, 1), 0, 1:
        assert_close(
            jax.jit(jax.grad(ours, wrt))(*inputs), jax.jit(jax.grad(total(plain_wave), wrt))(*inputs)
        )


def test_the_interpreter_reports_through_xla():
    x = jax.device_put(np.float32([1, 2]), jax.devices("cpu")[0])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"<source>:\d+.*\[.*race"):
        kernels.racy(x).block_until_ready()


@pytest.mark.slow
def test_the_simulator(nvcc):
    x = jax.device_put(np.float32([1, 2]), jax.devices("cpu")[0])
    kernel = tkc.compile("kernel k(x: f32[N]) -> (y: i32[1]) { grid _ in range(1) { y[0] = arch } }").k
    for arch, expected in (None, 90), ("sm_80", 80), (None, 90):
        with tkc.simulate(arch) if arch else contextlib.nullcontext():
            assert kernel(x).tolist() == [expected]


@pytest.mark.gpu
def test_tuning():
    axpy = tkc.load(PROGRAMS, tuning=False).axpy
    x, y = normal((300, 64), (300, 64))
    assert axpy.tune(x, y, schedules=False)["kernel"] == "axpy"
    assert_close(axpy(x, y), 2 * x + y)


PROLOGUE = f"""
import sys, jax, tkc
programs = tkc.load({str(PROGRAMS)!r})
x = jax.numpy.ones(200)
"""


@pytest.mark.slow
def test_processes_share_executables_and_need_no_pytorch(python, tmp_path):
    script = f"""
sys.modules["torch"] = None
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(programs.copy(x).sum(), jax.grad(lambda x: programs.two_steps(x, 2)[0].sum())(x)[0])
text = jax.jit(programs.copy).lower(x).as_text()
print(text)
try:
    jax.ffi.ffi_call("tkc_cpu", x)(x, call="copy.of_another_process").block_until_ready()
except Exception as error:
    print(error)
"""
    first, second = (python("-c", PROLOGUE + script, JAX_PLATFORMS="cpu") for _ in range(2))
    assert first == second and first.startswith("200.0 2.0\n")
    assert "this process has not compiled the call `copy.of_another_process`" in first


@pytest.mark.slow
def test_lowering_for_a_gpu(python, mock_folder):
    script = """
def calls(x):
    return programs.two_steps(x, 2), programs.copy(x[:0]), programs.increase(x, x)
print(jax.jit(calls).trace(x).lower(lowering_platforms=("cuda",)).as_text())
"""
    output = python("-c", PROLOGUE + script, JAX_PLATFORMS="cpu", LD_LIBRARY_PATH=mock_folder)
    with_workspace, empty, in_place = re.findall("custom_call @tkc_.*", output)
    assert "@tkc_gpu_graph(" in with_workspace and with_workspace.endswith("tensor<2048xui8>)")
    assert "@tkc_gpu(" in empty  # XLA refuses an empty graph.
    assert "output_operand_alias<" in in_place
    assert "launch " not in output
