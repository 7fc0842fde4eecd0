"""The kernels that JAX ships, unmodified."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.ops.tpu import all_gather, flash_attention, megablox, splash_attention
from jax.experimental.pallas.ops.tpu.paged_attention import paged_attention
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention
from jax.sharding import AbstractMesh, AxisType
from pallas_kit import caught, floats, ints, lines, proved, undecided


def gather(n):
    return functools.partial(
        all_gather.all_gather, mesh=AbstractMesh((n,), ("x",), (AxisType.Auto,)), axis_name="x"
    ), floats(16 * n, 128)


def test_all_gather_is_proved_at_2_devices_and_races_at_3():
    proved(*gather(2), expect="all_gather")
    assert "async_remote_copy" in lines(caught("race", *gather(3)), "race")


@pytest.mark.parametrize(
    "options", [{}, {"inline_seq_dim": False}, {"megacore_mode": "kv_head"}, {"megacore_mode": "batch"}], ids=str
)
def test_paged_attention(options):
    fn = functools.partial(paged_attention, pages_per_compute_block=2, **options)
    q, pages = floats(4, 16, 128), floats(2, 16, 16, 128)
    lengths, table = np.array([5, 64, 33, 17]), np.arange(16).reshape(4, 4)
    proved(fn, q, pages, pages, lengths, table)
    caught("out_of_bounds", fn, q, pages, pages, lengths, table + 8)
    undecided("'lengths'", fn, q, pages, pages, ints(4), table)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_ragged_paged_attention(dtype):
    fn = functools.partial(ragged_paged_attention, num_kv_pages_per_block=2, num_queries_per_block=8)
    q, pages = jax.ShapeDtypeStruct((32, 4, 128), dtype), jax.ShapeDtypeStruct((12, 16, 4, 128), dtype)

    def tables(tokens):
        return np.array([40, 64, 20]), np.arange(12).reshape(3, 4), np.array([0, 5, 18, tokens]), np.array([3])

    proved(fn, q, pages, *tables(32))
    # Rows past the last token come from an accumulator that is written only under a mask: they are padding.
    proved(lambda *args: fn(*args)[:20], q, pages, *tables(20))
    proved(ragged_paged_attention, q, pages, *tables(32))
    caught("uninitialized", functools.partial(fn, num_queries_per_block=32), q, pages, *tables(20))


def test_megablox():
    lhs, rhs = floats(512, 200), floats(3, 200, 256)
    proved(megablox.gmm, lhs, rhs, np.array([100, 0, 412], np.int32))
    # Rows that belong to no group are never written.
    caught("uninitialized", megablox.gmm, lhs, rhs, np.array([100, 0, 300], np.int32))
    gradient = jax.grad(lambda lhs, rhs, sizes: megablox.gmm(lhs, rhs, sizes).sum(), (0, 1))
    proved(gradient, floats(512, 256), floats(3, 256, 256), np.array([100, 0, 412], np.int32))


def test_flash_attention():
    x = floats(2, 2, 256, 128)
    proved(functools.partial(flash_attention.flash_attention, causal=True), x, x, x)


def test_splash_attention_and_its_gradient():
    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((256, 256))] * 2)
    sizes = splash_attention.BlockSizes.get_default()
    attend = splash_attention.make_splash_mha(mask, head_shards=1, q_seq_shards=1, block_sizes=sizes)
    x = floats(2, 256, 128)
    proved(jax.grad(lambda *qkv: attend(*qkv).sum(), (0, 1, 2)), x, x, x)
