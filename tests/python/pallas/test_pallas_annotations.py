import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from pallas_kit import BLOCK, DMA, VMEM, call, caught, examples, floats, proved, sharded, undecided, vmem
from test_pallas_bugs import push

import interlock
from interlock import pallas


def doubling(annotated, interpret=False):
    def assume(value, when_verifying):
        return pallas.assume(value, when_verifying=when_verifying) if annotated else value

    def clear(out):
        out[...] = jnp.zeros_like(out)

    def double(x, out):
        out[...] += 2 * x[...]

    def model(x, out):
        pallas.pretend([x], writes=[out.at[:4], out.at[4:]])

    def kernel(x, out):
        (pallas.skip(clear) if annotated else clear)(out)
        if annotated:
            pallas.pretend([x])

        @pl.when(assume(x[0, 0] > 0, when_verifying=True))
        def _():
            (pallas.define_model(model)(double) if annotated else double)(x, out)

    return jax.jit(pl.pallas_call(kernel, floats(*BLOCK), interpret=interpret))


def test_annotations_steer_the_proof_and_are_listed():
    undecided("a branch", doubling(False), floats(*BLOCK))
    listed = "\n".join(proved(doubling(True), floats(*BLOCK)).assumptions)
    for text in (
        "assume()",
        "pretend()",
        "skip leaves out clear()",
        "model() in for double()",
        "test_pallas_annotations.py:",
    ):
        assert text in listed


def test_annotations_leave_the_tpu_lowering_unchanged_even_after_a_check():
    def lowered(fn):
        fn.trace(floats(*BLOCK)).lower(lowering_platforms=("tpu",))
        return str(fn.trace(floats(*BLOCK)).jaxpr)

    annotated = doubling(True)
    proved(annotated, floats(*BLOCK))
    assert lowered(annotated) == lowered(doubling(False))
    assert proved(annotated, floats(*BLOCK)).assumptions


def test_annotations_leave_interpret_mode_unchanged():
    fn = doubling(True, pltpu.InterpretParams())
    proved(fn, floats(*BLOCK))
    np.testing.assert_array_equal(fn(np.full(BLOCK, 3, np.float32)), 6)
    np.testing.assert_array_equal(fn(np.full(BLOCK, -3, np.float32)), 0)


def test_a_pretended_read_can_race():
    def kernel(x, out, staged, done):
        copy = pltpu.async_copy(x, staged, done)
        pallas.pretend([staged.at[0]])
        copy.wait()
        out[...] = staged[...]

    caught("race", call(kernel, scratch=[vmem(*BLOCK), DMA], space=VMEM), floats(*BLOCK))


def test_promela_has_named_scopes_as_comments():
    def kernel(x, out, done):
        with jax.named_scope("the long haul"):
            pltpu.async_copy(x, out, done).wait()

    assert "the long haul" in pallas.export_promela(*sharded(call(kernel, scratch=[DMA]), 2))
    with pytest.raises(interlock.NotProvedError, match="a branch"):
        pallas.export_promela(doubling(False), floats(*BLOCK))


@pytest.mark.skipif(not shutil.which("spin"), reason="SPIN is not installed")
@pytest.mark.parametrize(("bug", "errors"), [(None, 0), ("no barrier", 1)])
def test_spin_agrees(tmp_path, bug, errors):
    (tmp_path / "model.pml").write_text(pallas.export_promela(*push(2, bug)[:2], launches=2))
    ended = subprocess.run(
        "spin -a model.pml && cc -O0 -w -o pan pan.c && ./pan",
        shell=True,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert f"errors: {errors}" in ended.stdout, ended.stdout + ended.stderr


def test_a_witness_is_drawn():
    page = pallas.check(*push(2, "no barrier")[:2]).to_html()
    assert "<svg" in page and "test_pallas_bugs.py" in page
    assert "<svg" in pallas.check(*examples.permute(2)).to_html()
