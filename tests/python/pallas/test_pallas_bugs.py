"""A mutant for each kind of bug, caught at its smallest device count and at its line, and the legal look-alikes."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from pallas_kit import (
    ANY,
    BLOCK,
    DMA,
    REGULAR,
    VMEM,
    call,
    caught,
    errors,
    examples,
    floats,
    lines,
    proved,
    remote_copy,
    ring,
    sharded,
    shifted,
    vmem,
)

from interlock import pallas


def meet(*peers, semaphore=None):
    semaphore = pltpu.get_barrier_semaphore() if semaphore is None else semaphore
    for peer in peers:
        pl.semaphore_signal(semaphore, 1, device_id=(peer,))
    pl.semaphore_wait(semaphore, len(peers))


def ring_all_reduce(n, bug=None):
    def kernel(x, out, slots, sent, arrived, credit):
        me, left, right = ring(n)
        if bug == "zero fill":
            slots[...] = jnp.zeros_like(slots)  # fill
        out[...] = x[...]
        slots[0] = x[...]
        for hop in range(n - 1):
            held, filling = hop % 2, (hop + 1) % 2
            gives_credit = (
                (hop < n - 2 or bug == "extra credit")
                and bug != "no credits"
                and not (bug == "missing credit" and hop == 0)
            )
            if hop > 0 and bug != "no credits":
                pl.semaphore_wait(credit, 1)  # take
            rows = pl.ds(0, 4 if bug == "short send" else 8)
            target = slots.at[held if bug == "wrong slot" else filling, rows]
            peer = lax.rem(me + 2, n) if bug == "wrong neighbour" else right
            copy = remote_copy(slots.at[held, rows], target, sent, arrived.at[filling], peer)
            copy.start()  # start
            if gives_credit and bug == "early credit":
                pl.semaphore_signal(credit, 1, device_id=(left,))
            if bug not in ("no send wait", "late send wait"):
                copy.wait_send()
            if gives_credit and bug != "early credit":
                side = right if bug == "credit to the wrong side" else left
                pl.semaphore_signal(credit, 1, device_id=(side,))  # give
            whole = remote_copy(slots.at[held], slots.at[filling], sent, arrived.at[filling], peer)
            if bug not in ("no receive wait", "late receive wait"):
                whole.wait_recv()  # receive
            out[...] += slots[filling]  # add
            if bug == "late receive wait":
                whole.wait_recv()
            if bug == "late send wait":
                copy.wait_send()

    return *sharded(call(kernel, scratch=[vmem(2, *BLOCK), DMA, DMA((2,)), REGULAR], space=VMEM), n), "all_reduce"


def push(n, bug=None):
    def kernel(x, out, sent, arrived):
        _, left, right = ring(n)
        if bug != "no barrier":
            meet(right if bug == "too few peers" else left)
        copy = remote_copy(x, out, sent, arrived, right)
        copy.start()  # start
        copy.wait()

    options = {"skip_device_barrier": True} if bug == "no barrier" else {"collective_id": 0}
    return *sharded(call(kernel, scratch=[DMA, DMA], **options), n), shifted(n)


def pairs_then_chain(n, bug=None):
    """Each device meets both neighbours and pushes right, but the last pushes to nobody, so the first can run ahead."""

    def kernel(x, out, sent, arrived):
        me, left, right = ring(n)
        meet(left, right)
        if bug is None:
            pl.run_scoped(lambda second: meet(left, right, semaphore=second), REGULAR)
        copy = remote_copy(x, out, sent, arrived, right)
        pl.when(me == 0)(lambda: pltpu.sync_copy(x, out))

        @pl.when(me < n - 1)
        def _():
            copy.start()  # start
            copy.wait_send()

        pl.when(me > 0)(copy.wait_recv)

    return *sharded(call(kernel, scratch=[DMA, DMA], collective_id=0), n), None


def two_halves(n, bug=None):
    def kernel(x, out, staged, done):
        copies = [pltpu.async_copy(x.at[pl.ds(4 * i, 4)], staged.at[i], done.at[0 if bug else i]) for i in (0, 1)]
        for i, copy in enumerate(copies):
            copy.wait()
            out[pl.ds(4 * i, 4)] = staged[i]  # use

    return *sharded(call(kernel, scratch=[vmem(2, 4, 128), DMA((2,))], space=VMEM), n), None


# The kernel, the bug, the fewest devices that show it, the finding, and the mark on one of its lines.
MUTANTS = [
    (ring_all_reduce, "no send wait", 2, "leftover", "# start"),
    (ring_all_reduce, "late send wait", 3, "race", "# start"),
    (ring_all_reduce, "no receive wait", 2, "race", "# add"),
    (ring_all_reduce, "late receive wait", 2, "race", "# add"),
    (ring_all_reduce, "zero fill", 2, "race", "# fill"),
    (ring_all_reduce, "no credits", 3, "race", "# start"),
    (ring_all_reduce, "early credit", 3, "race", "# start"),
    (ring_all_reduce, "credit to the wrong side", 3, "race", "# start"),
    (ring_all_reduce, "extra credit", 2, "leftover", "# give"),
    (ring_all_reduce, "missing credit", 3, "deadlock", "# take"),
    (ring_all_reduce, "wrong slot", 2, "race", "# start"),
    (ring_all_reduce, "wrong neighbour", 2, "wrong_result", "# add"),
    (ring_all_reduce, "short send", 2, "deadlock", "# receive"),
    (push, "no barrier", 2, "outside_kernel", "# start"),
    (push, "too few peers", 3, "outside_kernel", "# start"),
    (pairs_then_chain, "met by the next launch", 4, "outside_kernel", "# start"),
    (two_halves, "one semaphore", 2, "race", "# use"),
]


def check(make, n, bug=None, **options):
    fn, x, expect = make(n, bug)
    return pallas.check(fn, x, expect=expect, **options)


@pytest.mark.parametrize(("make", "bug", "fewest", "kind", "mark"), MUTANTS, ids=[each[1] for each in MUTANTS])
def test_a_mutant_is_caught_at_its_smallest_size(make, bug, fewest, kind, mark):
    for n in range(2, fewest):
        assert check(make, n, bug).verdict == "proved"
    report = check(make, fewest, bug)
    assert kind in errors(report), str(report)
    assert mark in lines(report, kind), str(report)


@pytest.mark.parametrize("make", [ring_all_reduce, push, pairs_then_chain, two_halves])
def test_the_originals_are_proved(make):
    for n in (2, 3, 5):
        report = check(make, n)
        assert report.verdict == "proved", str(report)


def test_a_bug_between_launches_needs_two():
    assert check(pairs_then_chain, 4, "met by the next launch", launches=1).verdict == "proved"


def test_an_index_from_a_table_out_of_range():
    fn, targets, x = examples.routed(3)
    report = caught("out_of_bounds", fn, targets + 1, x)
    assert "copy.start()" in lines(report, "out_of_bounds")
    assert "3 as the index on mesh axis 'x'" in report.findings[0].message


def test_an_index_that_leaves_its_axis_but_not_the_buffer():
    def kernel(table, x, out):
        out[...] = x[0, table[0]]

    grid = pltpu.PrefetchScalarGridSpec(1, in_specs=[VMEM], out_specs=VMEM)
    fn = pl.pallas_call(kernel, floats(*BLOCK), grid_spec=grid)
    proved(fn, np.array([1]), floats(2, 2, *BLOCK))
    assert "index 2 of axis 1" in str(caught("out_of_bounds", fn, np.array([2]), floats(2, 2, *BLOCK)))
    assert "index -1 of axis 1" in str(caught("out_of_bounds", fn, np.array([-1]), floats(2, 2, *BLOCK)))


def test_writing_an_input_needs_an_alias():
    def kernel(x, out, done):
        pltpu.async_copy(x.at[:4], x.at[4:], done).wait()
        pltpu.async_copy(x.at[:4], out.at[4:], done).wait()

    fn = functools.partial(pl.pallas_call, kernel, floats(*BLOCK), in_specs=[ANY], out_specs=ANY, scratch_shapes=[DMA])
    caught("writes_input", fn(), floats(*BLOCK))
    proved(fn(input_output_aliases={0: 0}), floats(*BLOCK))


def test_one_wait_on_a_dummy_ref_covers_many_dmas():
    def kernel(count, x, out, done):
        out[...] = jnp.zeros_like(out)
        pl.loop(0, count[0])(
            lambda row: pltpu.make_async_copy(x.at[pl.ds(row, 1)], out.at[pl.ds(row, 1)], done).start()
        )
        dummy = out.at[pl.ds(0, count[1])]
        pltpu.make_async_copy(dummy, dummy, done).wait()

    grid = pltpu.PrefetchScalarGridSpec(1, in_specs=[ANY], out_specs=VMEM, scratch_shapes=[DMA])
    fn = pl.pallas_call(kernel, floats(*BLOCK), grid_spec=grid)
    proved(fn, np.array([5, 5]), floats(*BLOCK))
    proved(fn, np.array([0, 0]), floats(*BLOCK))
    caught("leftover", fn, np.array([5, 4]), floats(*BLOCK))
    caught("deadlock", fn, np.array([5, 6]), floats(*BLOCK))


def test_a_dma_the_other_way_serves_as_the_credit():
    def kernel(x, out, slots, sent, arrived):
        _, _, other = ring(2)
        out[...] = x[...]
        for step in range(6):
            copy = remote_copy(x, slots.at[step % 2], sent, arrived.at[step % 2], other)
            copy.start()
            copy.wait()
            out[...] += slots[step % 2]

    assert not proved(*sharded(call(kernel, scratch=[vmem(2, *BLOCK), DMA, DMA((2,))], space=VMEM), 2)).findings


def test_a_signal_that_can_land_after_the_peer_has_left():
    def kernel(x, out, semaphore):
        out[...] = x[...]
        pl.semaphore_signal(semaphore, 1, device_id=(ring(2)[2],))

    assert errors(pallas.check(*sharded(call(kernel, scratch=[REGULAR], space=VMEM), 2))) & {
        "outside_kernel",
        "leftover",
    }


def test_a_dma_that_outlives_its_scope():
    def kernel(x, out, done):
        pl.run_scoped(lambda staged: pltpu.make_async_copy(x, staged, done).start(), vmem(*BLOCK))
        pltpu.make_async_copy(x, out, done).wait()
        out[...] = x[...]

    caught("race", call(kernel, scratch=[DMA], space=VMEM), floats(*BLOCK))


def test_a_count_left_in_a_scoped_semaphore_for_the_next_round():
    def kernel(x, out):
        out[...] = x[...]

        @pl.loop(0, 2)
        def _(step):
            def scope(semaphore):
                lax.cond(step == 0, lambda: pl.semaphore_signal(semaphore, 1), lambda: pl.semaphore_wait(semaphore, 1))

            pl.run_scoped(scope, REGULAR)

    caught("leftover", call(kernel, space=VMEM), floats(*BLOCK))
