"""`interlock test` on users' own Python kernels, references and NumPy files."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples" / "cases"

USER_FILE = """
import interlock
from interlock import tile

print("noise")

def swap(ranks):
    k = interlock.KernelBuilder("swap", ranks)
    x, y = k.input("x", 1), k.output("y", 1)
    for r in range(ranks):
        lane = k.lane(r)
        lane.send((r + 1) % ranks, x[0])
        lane.recv((r - 1) % ranks, store=y[0])
    return k

@tile.jit
def add_into(total, x, bias=None):
    total[:] = total + tile.all_reduce(x)

def from_previous(x, rank):
    return x[rank - 1]

def added(total, x, bias):
    assert bias is None
    return total + x.sum(axis=0)

def sums(tensors):
    return [x.sum(axis=0) for x in tensors]

def unchanged(x):
    return x

def broken(x):
    return 1 / 0
"""


def run_table(table, *options, output=None):
    output = output or table.with_name("results.csv")
    command = [sys.executable, "-m", "interlock", "test", table, "-o", output, "-j", "2", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    with output.open(newline="") as file:
        return {row["testcase_name"]: row for row in csv.DictReader(file)}


def write_table(folder, *rows):
    with (folder / "cases.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "cases.csv"


def test_the_example_passes(tmp_path):
    row = run_table(EXAMPLES / "python_cases.csv", output=tmp_path / "results.csv")["scaled"]
    assert (row["status"], row["verdict"]) == ("PASS", "proved"), row["message"]


def test_python_kernels_and_references(tmp_path):
    (tmp_path / "mine.py").write_text(USER_FILE)
    rows = run_table(
        write_table(
            tmp_path,
            ["testcase_name", "op_name", "input_shapes", "input_dtypes", "attributes", "golden_function"],
            ["kernel", "mine.py:swap", "100", "", "{'ranks': 3}", "mine.py:from_previous"],
            ["tiles", "mine.py:add_into", "((9, 5), (9, 5), None)", "int32", "{'ranks': 2}", "mine.py:added"],
            ["list", "all_reduce", "(((4,), (2, 3)),)", "", "", "mine.py:sums"],
            ["wrong", "mine.py:swap", "100", "", "", "mine.py:unchanged"],
            ["unchecked", "mine.py:swap", "100", "", "", ""],
            ["raises", "all_reduce", "100", "", "", "mine.py:broken"],
            ["too_few", "mine.py:add_into", "100", "", "", "mine.py:added"],
        )
    )
    assert {name: row["failure"] for name, row in rows.items()} == {
        "kernel": "",
        "tiles": "",
        "list": "",
        "wrong": "PRECISION",
        "unchecked": "NO_REFERENCE",
        "raises": "BAD_CASE",
        "too_few": "BAD_CASE",
    }, [row["message"] for row in rows.values()]
    assert "mine.py" in rows["raises"]["message"]
    assert "ZeroDivisionError" in rows["raises"]["message"]
    assert "1 input tensors" in rows["too_few"]["message"]


def test_numpy_files_are_read_and_dumped(tmp_path):
    x = np.arange(24, dtype=">f8").reshape(2, 3, 4)
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    np.save(tmp_path / "sum.npy", x.sum(axis=0).astype(np.int16))
    for rank in range(2):
        np.save(tmp_path / f"x{rank}.npy", x[rank].astype(np.float16))
    table = write_table(
        tmp_path,
        ["testcase_name", "op_name", "input_shapes", "manual_input_binaries", "manual_golden_binaries"],
        ["stacked", "all_reduce", "(3, 4)", "x.npy", "sum.npy"],
        ["apart", "all_reduce", "(3, 4)", "('x{rank}.npy',)", "sum.npy"],
        ["bare", "all_reduce", "(3, 4)", "x{rank}.npy", "sum.npy"],
        ["wrong", "all_reduce", "(3, 4)", "x0.npy", "sum.npy"],
        ["turned", "all_reduce", "(4, 3)", "x.npy", ""],
    )
    rows = run_table(table, "--dump", tmp_path / "dump")
    names = ("stacked", "apart", "bare", "wrong", "turned")
    assert [rows[name]["failure"] for name in names] == ["", "", "", "PRECISION", "BAD_CASE"]
    np.testing.assert_array_equal(np.load(tmp_path / "dump" / "wrong_dyn_output0_rank1.npy"), 2 * x[0])
    np.testing.assert_array_equal(np.load(tmp_path / "dump" / "wrong_input0_rank1.npy"), x[0])
    assert json.loads(rows["wrong"]["precision_metrics"])["bin"]["bad"] == 12


def test_gloo_is_timed_on_the_same_case(tmp_path):
    table = write_table(tmp_path, ["testcase_name", "op_name", "input_shapes"], ["sum", "all_reduce", "64"])
    gloo = json.loads(run_table(table, "--peer", "gloo", "--timeout", "200")["sum"]["xpu_metrics"])["gloo"]
    assert gloo["status"] == "PASS", gloo
    assert gloo["device_us"] > 0
    assert gloo["peak_memory_mb"] > 0
