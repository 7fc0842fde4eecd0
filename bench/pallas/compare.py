"""Times a proof against one run of JAX's interpret mode with race detection, then at 256 devices and at large sizes."""

import os
import runpy
import statistics
import time
from pathlib import Path

DEVICES = 16
ROUNDS = 3
os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", JAX_NUM_CPU_DEVICES=str(DEVICES))

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental.pallas import tpu as pltpu  # noqa: E402

from interlock import pallas  # noqa: E402

EXAMPLES = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pallas" / "collectives.py"))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def proof_seconds(name, devices, **sizes):
    """With tracing: each call makes a new function, of which JAX has nothing cached."""
    return seconds(lambda: pallas.assert_proved(*EXAMPLES[name](devices, **sizes), expect=name))


def against_interpret_mode(name):
    mesh = jax.sharding.Mesh(jax.devices(), ("x",), (jax.sharding.AxisType.Auto,))
    fn, shape = EXAMPLES[name](DEVICES, mesh, pltpu.InterpretParams(detect_races=True))
    x = np.ones(shape.shape, shape.dtype)
    # The peer's tracing and compilation are not counted.
    compiled = jax.jit(fn).lower(x).compile()
    pairs = [(proof_seconds(name, DEVICES), seconds(lambda: compiled(x).block_until_ready())) for _ in range(ROUNDS)]
    proof, run = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"{name}, {DEVICES} devices: proof {proof:.3f} s, interpret mode {run:.2f} s: {run / proof:.0f}x (target 10x)"
    )


def main():
    for name in ("all_reduce", "all_gather"):
        against_interpret_mode(name)
    for name in ("all_reduce", "all_gather"):
        print(f"{name}, 256 devices: proof {proof_seconds(name, 256):.1f} s (target about 10 s)")
    blocks = ((8, 128), (1 << 14, 1 << 14))
    pairs = [[proof_seconds("all_reduce", DEVICES, block=block) for block in blocks] for _ in range(5)]
    small, large = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"all_reduce, {DEVICES} devices: 4 KiB {small:.3f} s, 1 GiB {large:.3f} s: {large / small:.2f}x")


if __name__ == "__main__":
    main()
