"""attnjit.jax beside jax.nn. Without a GPU, four CPU devices share the simulator."""

import inspect
import os
import random
from functools import partial

import numpy as np
import pytest
from reference import ROOT, run

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")

from attnjit.jax import attention, dot_product_attention  # noqa: E402
from jax import numpy as jnp  # noqa: E402
from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402

TOLERANCE = {"float32": 1e-4, "float16": 3e-3, "bfloat16": 2e-2}
GENERATOR = np.random.default_rng(0)


def noise(*shape, dtype="float32"):
    return jnp.asarray(GENERATOR.standard_normal(shape), dtype)


def inputs(batch=(2,), queries=24, keys=40, heads=4, kv_heads=2, dtype="float32"):
    sizes = (queries, heads), (keys, kv_heads), (keys, kv_heads)
    return [noise(*batch, *size, 32, dtype=dtype) for size in sizes]


def assert_near(got, wanted, tolerance=1e-4):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        ours, theirs = (np.asarray(x, np.float64) for x in (ours, theirs))
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def with_gradients(function):
    def both(*arrays):
        o, pull_back = jax.vjp(function, *arrays)
        return o, pull_back(jnp.cos(o + 1))

    return both


def test_the_signature_is_that_of_jax():
    ours, wanted = (
        inspect.signature(f).parameters.values() for f in (dot_product_attention, jax.nn.dot_product_attention)
    )
    assert [(x.name, x.kind, x.default) for x in ours] == [(x.name, x.kind, x.default) for x in wanted]


@pytest.mark.parametrize("seed", range(20))
def test_random_arguments(seed):
    draw = random.Random(seed)
    dtype, batch, queries = draw.choice(list(TOLERANCE)), draw.choice([(), (2,), (2,)]), draw.randint(5, 30)
    arrays = inputs(batch, queries, kv_heads=draw.choice([1, 2, 4]), dtype=dtype)
    options = {
        "scale": 0.3,
        "is_causal": True,
        "mask": (noise(draw.choice([1, 4]), queries, 40) > 0) | jnp.eye(queries, 40, dtype=bool),
        "query_seq_lengths": jnp.array([queries - 2, queries][: len(batch) + 1]),
        "key_value_seq_lengths": jnp.array([33, 38][: len(batch) + 1]),
        "local_window_size": draw.choice([3, (7, 0)]),
        "implementation": "xla",
    }
    options = {name: value for name, value in options.items() if draw.random() < 0.5}
    if draw.random() < 0.5:
        arrays.append(noise(1, draw.choice([1, 4]), queries, 40, dtype=draw.choice([dtype, "float32"])))
    got = jax.jit(with_gradients(partial(dot_product_attention, **options)))(*arrays)
    assert [x.dtype for x in jax.tree.leaves(got)] == [x.dtype for x in (arrays[0], *arrays)]
    wanted = with_gradients(partial(jax.nn.dot_product_attention, **options))(*(x.astype("float32") for x in arrays))
    assert_near(got, wanted, TOLERANCE[dtype])


def test_a_residual_and_a_learnt_scale():
    def call(function, q, k, v, scale):
        o, residual = function(q, k, v, scale=scale, is_causal=True, return_residual=True)
        return o + residual[..., None]

    arrays = *inputs(), jnp.float32(0.25)
    got, wanted = (
        with_gradients(partial(call, f))(*arrays) for f in (dot_product_attention, jax.nn.dot_product_attention)
    )
    assert_near(got, wanted)


def rich(q, k, v, table, sinks):
    score = "score + table[h, abs(q - kv)] * (b + 1)"
    o, lse = attention(
        q, k, v, causal=True, score_function=score, tensors={"table": table}, sinks=sinks, return_lse=True
    )
    return o + lse.swapaxes(1, 2)[..., None]


def plain_rich(q, k, v, table, sinks):
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    distance = jnp.arange(24)[:, None] + 16 - jnp.arange(40)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 32**0.5
    scores += table[:, abs(distance)] * jnp.arange(1, len(q) + 1)[:, None, None, None]
    scores = jnp.where(distance >= 0, scores, -jnp.inf)
    lse = jnp.logaddexp(jax.nn.logsumexp(scores, -1), sinks[:, None])
    return jnp.einsum("bhqk,bkhd->bqhd", jnp.exp(scores - lse[..., None]), v) + lse.swapaxes(1, 2)[..., None]


def test_functions_sinks_and_lse_have_gradients():
    arrays = *inputs(), noise(4, 40), noise(4)
    assert_near(with_gradients(rich)(*arrays), with_gradients(plain_rich)(*arrays))


def test_packed_and_paged_calls():
    q, k, v = inputs(keys=32)
    wanted, steps = jax.nn.dot_product_attention(q, k, v), jnp.arange(3)
    rows = [x.reshape(-1, *x.shape[2:]) for x in (q, k, v)]
    assert_near(attention(*rows, cu_seqlens_q=24 * steps, cu_seqlens_k=32 * steps).reshape(q.shape), wanted)
    pools = [x.reshape(4, 16, 2, 32) for x in (k, v)]
    assert_near(attention(q, *pools, page_table=jnp.arange(4).reshape(2, 2)), wanted)


def test_dropout_follows_its_key_in_both_passes():
    q, k, v = inputs()
    drop = partial(attention, q, k, dropout=0.5, dropout_key=jax.random.key(1))
    o, pull_back = jax.vjp(drop, v)
    assert (o == drop(v)).all() and (o != drop(v, dropout_key=jax.random.key(2))).any()
    assert_near((pull_back(q)[0] * v).sum(), (o * q).sum(), 1e-3)


@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (0, None, None, None), (None, 0, None, None), (None, None, None, 0)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_vmap_inside_and_outside_of_grad(axes, batch):
    arrays = [*inputs((3, *batch)), noise(3, 1, 4, 24, 40)]
    arrays = [x if axis == 0 else x[0] for x, axis in zip(arrays, axes, strict=True)]
    for transform in (lambda f: with_gradients(jax.vmap(f, axes)), lambda f: jax.vmap(with_gradients(f), axes)):
        assert_near(transform(dot_product_attention)(*arrays), transform(jax.nn.dot_product_attention)(*arrays))


def test_nested_vmap_keeps_each_calls_own_batch():
    arrays = *inputs((2, 2, 2)), noise(2, 2, 4, 40), noise(2, 2, 4)
    got, wanted = (with_gradients(jax.vmap(jax.vmap(f)))(*arrays) for f in (rich, plain_rich))
    assert_near(got, wanted)


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("data", "model"), (kind, kind), devices=jax.devices("cpu"))


@pytest.fixture
def on_cpus():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("kv_heads", [1, 2, 4])
def test_shards_of_the_batch_and_the_heads_stay_where_they_are(on_cpus, kind, kv_heads):
    mesh, arrays = mesh_of(kind), [*inputs(kv_heads=kv_heads), noise(4, 40), noise(4)]
    wanted = with_gradients(plain_rich)(*arrays)
    of_q, of_k = (PartitionSpec("data", None, "model" if heads > 1 else None, None) for heads in (4, kv_heads))
    specs = of_q, of_k, of_k, PartitionSpec(), PartitionSpec("model")
    placed = [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)]
    with jax.set_mesh(mesh):
        compiled = jax.jit(with_gradients(rich)).lower(*placed).compile()
        got = compiled(*placed)
    assert_near(got, wanted)
    assert got[0].sharding.is_equivalent_to(placed[0].sharding, 4)
    assert "all-gather" not in compiled.as_text()


@pytest.mark.parametrize("spec", [PartitionSpec(None, "data"), PartitionSpec(None, None, ("data", "model"))])
def test_other_shardings_are_gathered(on_cpus, spec):
    q, k, v = inputs()
    placed = jax.device_put(q, NamedSharding(mesh_of(AxisType.Auto), spec))
    got, wanted = (
        jax.jit(with_gradients(partial(f, is_causal=True)))
        for f in (dot_product_attention, jax.nn.dot_product_attention)
    )
    assert_near(got(placed, k, v), wanted(q, k, v))


def test_inside_shard_map_a_shared_bias_gets_the_sum_of_its_gradients(on_cpus):
    arrays, spec = [*inputs(), noise(1, 1, 24, 40)], PartitionSpec("data", None, "model")
    specs = {"in_specs": (spec, spec, spec, PartitionSpec()), "out_specs": spec}
    sharded = jax.shard_map(dot_product_attention, mesh=mesh_of(AxisType.Auto), **specs)
    assert_near(jax.jit(with_gradients(sharded))(*arrays), with_gradients(jax.nn.dot_product_attention)(*arrays))


def test_mistakes_are_named():
    q, k, v = inputs()
    for options, message in [
        ({"is_causal": True}, "calls it `causal`"),
        ({"dropout": 0.1}, "needs a dropout_key"),
        ({"mask_function": lambda b, h, q, kv: q > kv}, "must be text"),
        ({"mask_function": "kv < x"}, "unknown name 'x'"),
        ({"bias": noise(3, 3)}, "bias has shape"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            attention(q, k, v, **options).block_until_ready()
    with pytest.raises(ValueError, match="alibi_slopes gets no gradient"):
        jax.grad(lambda slopes: attention(q, k, v, alibi_slopes=slopes).sum())(noise(4))


def test_the_declarations_of_xla_match_its_header():
    includes = f"-I{ROOT}", f"-I{jax.ffi.include_dir()}"
    assert (
        run(
            "c++",
            "-std=c++20",
            "-fsyntax-only",
            "-fpermissive",
            *includes,
            "-x",
            "c++",
            ROOT / "tests/python/xla_layout.hpp.in",
        )
        == ""
    )
