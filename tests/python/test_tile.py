import inspect
import multiprocessing
import random
from typing import Annotated

import numpy as np
import pytest

import interlock
from interlock import tile

M = tile.Dynamic("m")


def integers(seed, shape, dtype=np.int8):
    return np.random.default_rng(seed).integers(-128, 128, shape).astype(dtype)


def test_the_reference_example_with_torch():
    torch = pytest.importorskip("torch")

    @tile.jit(matrix_tiles=32, vector_tiles=32)
    def matmul_add(a, b, c, out):
        out[:] = tile.matmul(a, b) + c

    ones, out = torch.ones(256, 256, dtype=torch.int8), torch.empty(256, 256, dtype=torch.int32)
    threads = torch.get_num_threads()
    for launch in range(3):
        matmul_add(ones, ones, torch.full_like(out, launch), out)
        assert (out == 256 + launch).all()
    assert (matmul_add.traces, matmul_add.lowerings) == (1, 1)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_floating_products_match_torch(dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    a, b = torch.randn(45, 70).to(getattr(torch, dtype)), torch.randn(33, 70).to(getattr(torch, dtype))
    product, narrow = tile.jit(matrix_tiles=(16, 32, 8))(lambda a, b: (a @ b.T, tile.matmul(a, b.T, a.dtype)))(a, b)
    torch.testing.assert_close(product, a.float() @ b.float().T, atol=1e-4, rtol=1e-4)
    assert torch.equal(narrow, product.to(a.dtype))


@pytest.mark.parametrize("tiles", [(1, 7, 50), (8, 8, 8), (0, 0, 0), (1000, 3, 5)])
def test_tile_shapes_do_not_change_integers(tiles):
    a, b, bias = integers(1, (2, 19, 37)), integers(2, (37, 11)), integers(3, 11, np.int32)
    a[0], b[:, 0] = -128, -128
    layer = tile.jit(matrix_tiles=tiles, vector_tiles=tiles[:2])(
        lambda a, b, bias: tile.maximum(tile.matmul(a, b, bias=bias) * 3 - 7, 0)
    )
    np.testing.assert_array_equal(layer(a, b, bias), np.maximum((a.astype(np.int32) @ b + bias) * 3 - 7, 0))


def test_static_sizes_record_again_and_dynamic_ones_only_unroll():
    @tile.jit
    def blocks(a: tile.Tensor[M, tile.STATIC, np.int8], b, out: Annotated[tile.Tensor, tile.Spec([M, tile.STATIC])]):
        for i in tile.loop(0, a.shape[0], 8):
            out[i : i + 8] = tile.view(a, [8, a.shape[1]], [i, 0]) @ b

    for m, k, counts in [(20, 5, (1, 1)), (3, 5, (1, 2)), (20, 5, (1, 2)), (0, 5, (1, 3)), (20, 0, (2, 4))]:
        a, b, out = integers(m, (m, k)), integers(k, (k, 6)), np.full((m, 6), -1, np.int32)
        blocks(a, b, out)
        np.testing.assert_array_equal(out, a.astype(np.int32) @ b)
        assert (blocks.traces, blocks.lowerings) == counts
    with pytest.raises(interlock.InvalidArgumentError, match="'out' must be 20 x 6 of int32, but is 19 x 6"):
        blocks(a, b, out[1:])
    with pytest.raises(interlock.InvalidArgumentError, match="'a' must be int8, but is int32"):
        blocks(a.astype(np.int32), b, out)


def random_program(seed, x, y, library):
    """The same statements on NumPy arrays or on tensors, with windows that overlap."""
    draw = random.Random(seed)

    def window(rows, columns):
        row, column = draw.randint(0, 12 - rows), draw.randint(0, 12 - columns)
        source = draw.choice([x, y[draw.randrange(2)], y[:, draw.randrange(12)] if rows <= 2 else x])
        row = row if source.shape[0] == 12 else 0
        return source[row : row + rows, column : column + columns]

    def product(a, b):
        if library is np:
            return a.astype(np.int8).astype(np.int32) @ b.astype(np.int8)
        return tile.cast(a, "int8") @ tile.cast(b, "int8")

    for _ in range(12):
        rows, depth, columns = (draw.randint(1, 12) for _ in range(3))
        tiles = [draw.randint(2, 9) for _ in range(5)]
        if library is tile:
            tile.set_matrix_tiles(*tiles[:3])
            tile.set_vector_tiles(*tiles[3:])
        a, b = window(rows, columns), window(draw.choice([1, rows]), draw.choice([1, columns]))
        left, right = window(rows, depth), window(depth, columns)
        choice = draw.randrange(6)
        value = [b, a + b, b - a, a * 3, library.minimum(a, b), product(left, right)][choice]
        target = window(rows, columns)
        target[...] = value.copy() if library is np else value
        if draw.random() < 0.3:
            target += 1


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_agree_with_numpy(seed):
    x, y = integers(seed, (12, 12), np.int32), integers(seed + 1, (2, 12, 12), np.int32)
    expected = x.copy(), y.copy()
    random_program(seed, *expected, np)
    tile.jit(lambda x, y: random_program(seed, x, y, tile))(x, y, threads=3)
    np.testing.assert_array_equal(x, expected[0])
    np.testing.assert_array_equal(y, expected[1])


def test_arrays_with_gaps_are_read_and_written():
    def scale(x, out, factor):
        out[-2:, 1:] = x[:2, :-1] * factor

    x, whole = np.arange(12, dtype=">f4").reshape(3, 4).T, np.zeros((4, 6), np.float32)
    expected, function = whole.copy(), tile.jit(scale)
    for factor in (2, 0.5):
        function(x, whole[:, ::2], factor)
        scale(x, expected[:, ::2], factor)
        np.testing.assert_array_equal(whole, expected)


def test_loops_may_reuse_names_and_nest():
    @tile.jit
    def fill(x):
        for i in tile.loop(2):
            row = x[i]
            row[:] = 1
        for i in tile.loop(1, 3):
            row = x[i]
            for j in tile.loop(i):
                row[j : j + 1] += 2

    x = np.zeros((3, 3), np.int32)
    fill(x)
    assert x.tolist() == [[1, 1, 1], [3, 1, 1], [2, 2, 0]]


def wrong_shapes(x):
    return x + x[:, 1:]  # here


def wrong_types(x):
    return x * tile.cast(x, "float32")  # here


def unknown_type(x):
    return tile.cast(x, "flaot32")  # here


def branches_on_a_size(x: tile.Tensor[M, 4]):
    if x.shape[0] > 2:  # here
        return x


def reads_past_the_end(x: tile.Tensor[M, 4]):
    for i in tile.loop(x.shape[0]):
        x[i] = x[i + 1]  # here


def rebinds_in_a_loop(x):
    total = x[0]
    for i in tile.loop(3):  # here
        total = total + x[i]
        x[i] = total


def counts_in_a_loop(x):
    row = 0
    for _ in tile.loop(3):  # here
        x[row] = 1
        row = row + 1


def breaks_out(x):
    for _ in tile.loop(3):  # here
        break


def compares(x):
    return x * (x == 3)  # here


def captures_an_array(x):
    return x + np.ones(4, np.int32)  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (wrong_shapes, "cannot add tensors of 4 x 4 and 4 x 3"),
        (wrong_types, "cannot multiply int32 and float32"),
        (unknown_type, "did you mean 'float32'"),
        (branches_on_a_size, "tile.when for if"),
        (reads_past_the_end, "index 4 is outside dimension 0"),
        (rebinds_in_a_loop, "'total' is read and then replaced"),
        (counts_in_a_loop, "'row' is read and then replaced"),
        (breaks_out, "left early"),
        (compares, "do not compare tensors"),
        (captures_an_array, "pass arrays as the function's arguments"),
    ],
)
def test_errors_name_the_users_line(function, message):
    lines, first = inspect.getsourcelines(function)
    line = first + next(number for number, text in enumerate(lines) if text.endswith("# here\n"))
    with pytest.raises(interlock.InvalidArgumentError, match=f"test_tile.py:{line}: .*{message}"):
        tile.jit(function)(np.zeros((4, 4), np.int32))


def test_memory_that_must_not_be_written_is_refused():
    @tile.jit
    def copy(x, out):
        out[:] = x

    x = np.zeros(4, np.int32)
    with pytest.raises(interlock.InvalidArgumentError, match="share memory"):
        copy(x, x)
    with pytest.raises(interlock.InvalidArgumentError, match="read-only"):
        copy(x, np.broadcast_to(np.int32(1), 4))


@tile.jit(vector_tiles=(2, 3))
def every_collective(x):
    mailbox, arrived = tile.scratch(x.shape, x.dtype), tile.Semaphore()
    with tile.when(tile.rank() != 0):
        tile.put(x[:2], mailbox[2 * tile.rank() : 2 * tile.rank() + 2], 0)
        arrived.signal(0)
    with tile.when(tile.rank() == 0):
        arrived.wait(tile.ranks() - 1)
        mailbox[:2] = 0
    return (
        tile.all_reduce(x, "max"),
        tile.reduce_scatter(x),
        tile.all_gather(x),
        tile.all_to_all(x),
        tile.broadcast(mailbox, 0),
    )


def communicate(unique_id, rank):
    communicator = interlock.Communicator(unique_id, rank, 3)
    x = np.stack([integers(r, (6, 5), np.int32) for r in range(3)])
    mine = slice(2 * rank, 2 * rank + 2)
    gathered = np.concatenate([0 * x[0, :2], x[1, :2], x[2, :2]])
    expected = x.max(0), x.sum(0)[mine], x.reshape(18, 5), x[:, mine].reshape(6, 5), gathered
    for got, wanted in zip(every_collective(x[rank], communicator=communicator), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    a, b = x.astype(np.int8), integers(9, (5, 4))
    total = (x @ b).sum(0)
    np.testing.assert_array_equal(tile.matmul_all_reduce(a[rank], b, communicator=communicator), total)
    np.testing.assert_array_equal(tile.matmul_reduce_scatter(a[rank], b, communicator=communicator), total[mine])
    np.testing.assert_array_equal(tile.all_gather_matmul(a[rank], b, communicator=communicator), x.reshape(18, 5) @ b)


def test_programs_communicate():
    unique_id = interlock.unique_id(local=True)
    ranks = [multiprocessing.get_context("fork").Process(target=communicate, args=(unique_id, r)) for r in range(3)]
    for rank in ranks:
        rank.daemon = True
        rank.start()
    for rank in ranks:
        rank.join(120)
    assert [rank.exitcode for rank in ranks] == [0, 0, 0]
