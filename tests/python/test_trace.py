import json
import multiprocessing
import os
import subprocess
import sys
import time

import numpy as np
import perfetto_engine
import pytest

import interlock
from interlock import tile, trace

CHILD = """
import multiprocessing, os, sys
{early}

def child():
    import numpy as np
    from interlock import tile
    os.environ["INTERLOCK_TRACE"] = sys.argv[1]
    global double
    double = tile.jit(lambda x: x + x)
    for _ in range(3):
        double(np.ones(4))

if __name__ == "__main__":
    process = multiprocessing.get_context("{method}").Process(target=child)
    process.start()
    process.join()
    print(open(sys.argv[1] + "/summary.txt").readline())
"""

TORCH_RANK = """
import os, sys, torch, torch.distributed as dist, torch.multiprocessing, interlock.torch

def rank(number):
    os.environ["INTERLOCK_TRACE"] = sys.argv[1]
    dist.init_process_group("interlock", init_method=f"file://{sys.argv[1]}/store", rank=number, world_size=2)
    dist.all_reduce(torch.ones(1000))

torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
"""


def slices(folder, category):
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X" and event["cat"] == category]


def run_script(folder, text):
    (folder / "script.py").write_text(text)
    command = [sys.executable, folder / "script.py", folder]
    environment = os.environ | {"INTERLOCK_RAILS": "lo"}
    return subprocess.run(command, check=True, timeout=180, stdout=subprocess.PIPE, text=True, env=environment).stdout


@pytest.mark.parametrize(("method", "early"), [("fork", "import interlock"), ("fork", ""), ("spawn", "")])
def test_a_multiprocessing_child_leaves_whole_files(tmp_path, method, early):
    assert "3 launches" in run_script(tmp_path, CHILD.format(method=method, early=early))


def test_pytorch_is_traced_by_the_variable(tmp_path):
    pytest.importorskip("torch")
    run_script(tmp_path, TORCH_RANK)
    launches = [event for event in slices(tmp_path, "launch") if "all_reduce" in event["name"]]
    assert sorted(event["pid"] for event in launches) == [1, 2]


def test_the_decorator_records_its_own_calls_alone(tmp_path):
    traced, plain = tile.jit(trace=tmp_path, trace_format="pypto")(lambda x: x * x), tile.jit(lambda x: x + x)
    try:
        for _ in range(3):
            plain(traced(np.ones(4)))
        assert trace.folder() == tmp_path
        assert [task["name"] for task in slices(tmp_path, "task")] == ["multiply [0]"] * 3
        assert "test_trace.py:" in slices(tmp_path, "task")[0]["args"]["source"]
        assert json.loads((tmp_path / "tilefwk_L1_prof_data.json").read_text())[0]["coreType"] == "AIV"
    finally:
        trace.stop()


def test_the_variable_and_the_api_tell_the_folder(tmp_path, monkeypatch):
    double = tile.jit(lambda x: x + x)
    double(np.ones(4))
    assert trace.folder() is None
    monkeypatch.setenv("INTERLOCK_TRACE", str(tmp_path / "set"))
    double(np.ones(4))
    assert trace.folder() == tmp_path / "set"
    monkeypatch.delenv("INTERLOCK_TRACE")
    assert trace.folder() is None
    with trace.recording(tmp_path / "block") as folder:
        double(np.ones(4))
        double(np.ones(4))
    assert [len(slices(path, "launch")) for path in (tmp_path / "set", folder)] == [1, 2]
    assert trace.merge(folder) == (folder / "summary.txt").read_text()


def fused_rank(unique_id, rank, folder):
    trace.start(folder)
    communicator = interlock.Communicator(unique_id, rank, 2)
    fused = tile.jit(matrix_tiles=32, vector_tiles=32, threads=2)(lambda a: tile.all_reduce(a @ a))
    for _ in range(2):
        time.sleep(0.05 * rank)
        fused(np.ones((64, 64), np.float32), communicator=communicator)


def test_perfettos_trace_processor_reads_all_of_it(tmp_path):
    unique_id, fork = interlock.unique_id(local=True), multiprocessing.get_context("fork")
    ranks = [fork.Process(target=fused_rank, args=(unique_id, rank, tmp_path), daemon=True) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    arrows = "select count(*) from flow join slice a on a.id = slice_out join slice b on b.id = slice_in where "
    answers = {
        "select group_concat(name) from stats where severity in ('error', 'data_loss') and value > 0": "",
        "select count(*) from slice where depth = 0": str(sum(event["ph"] == "X" for event in events)),
        "select count(*) from process where name like 'rank _ on %'": "2",
        "select count(*) from slice where name like 'matmul [%' and extract_arg(arg_set_id, 'args.bytes') = 4096": "16",
        arrows + "a.name = 'send' and b.name = 'recv' and a.category = 'op' and a.track_id != b.track_id": "16",
        arrows + "a.name like 'matmul%' and b.name like 'add%'": "8",
        "select max(value) from counter join counter_track t on t.id = track_id where t.name like 'ready tasks%'": None,
    }
    got = perfetto_engine.ask(tmp_path / "trace.json", answers, tmp_path / "profile")
    assert got[:-1] == list(answers.values())[:-1]
    assert float(got[-1]) >= 4
