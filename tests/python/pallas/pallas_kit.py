"""What the Pallas tests share."""

import linecache
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from interlock import pallas

EXAMPLES = Path(__file__).parents[3] / "examples" / "pallas" / "collectives.py"
examples = SimpleNamespace(**runpy.run_path(str(EXAMPLES)))
ANY, VMEM, DMA, REGULAR, BLOCK = examples.ANY, examples.VMEM, examples.DMA, examples.REGULAR, examples.BLOCK
floats, on_mesh, ring, remote_copy = examples.floats, examples.on_mesh, examples.ring, examples.remote_copy


def vmem(*shape, dtype=jnp.float32):
    return pltpu.VMEM(shape, dtype)


def cores(**count):
    """A mesh of TensorCores, in the spelling of this JAX."""
    if hasattr(pltpu, "create_tensorcore_mesh"):
        return pltpu.create_tensorcore_mesh("core", **count)
    return pltpu.TensorCoreMesh(axis_name="core", **count)


def ints(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def call(kernel, out=BLOCK, scratch=(), space=ANY, **params):
    """A pallas_call with one input and one output, both whole."""
    options = pltpu.CompilerParams(**params)
    return pl.pallas_call(
        kernel, floats(*out), in_specs=[space], out_specs=space, scratch_shapes=scratch, compiler_params=options
    )


def sharded(function, n, block=BLOCK):
    return on_mesh(function, n), floats(n * block[0], *block[1:])


def shifted(n, by=1):
    return [(device, (device + by) % n) for device in range(n)]


def errors(report):
    return {finding.kind for finding in report.findings if not finding.warning}


def lines(report, kind):
    """The text of the source lines that findings of this kind point at."""
    sites = [site for finding in report.findings if finding.kind == kind for site in finding.sites]
    return "".join(linecache.getline(site.file, site.line) for site in sites)


def proved(fn, *args, **options):
    report = pallas.check(fn, *args, **options)
    assert report.verdict == "proved" and not errors(report), str(report)
    return report


def caught(kind, fn, *args, **options):
    report = pallas.check(fn, *args, **options)
    assert report.verdict == "defect" and kind in errors(report), str(report)
    return report


def undecided(why, fn, *args, **options):
    report = pallas.check(fn, *args, **options)
    assert report.verdict == "undecided" and why in report.reason, str(report)
    return report
