"""The builder, check, run, export and the command's file.py:name."""

import html
import json
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import interlock

EXAMPLES = Path(__file__).parents[2] / "examples"
all_gather = runpy.run_path(str(EXAMPLES / "python" / "push.py"))["all_gather"]


def handoff(waits):
    kernel = interlock.KernelBuilder("handoff", 2)
    memory = kernel.scratch("memory", 8)
    sent, arrived, free = (kernel.semaphore(name) for name in ("sent", "arrived", "free"))
    first, second = kernel.lane(0), kernel.lane(1)
    first.touch(writes=memory[:2])
    first.dma(memory[:2], memory[4::2].on(1), sent, arrived)  # push
    first.wait(sent, 2)
    first.wait(free)
    if waits:
        second.watch(arrived, 2)
    second.touch(reads=memory[5])
    second.touch(reads=memory[6])  # use
    second.wait(arrived, 2)
    second.signal(0, free)
    return kernel


def test_a_race_is_reported_at_its_python_lines():
    assert interlock.check(handoff(True))
    report = interlock.check(handoff(False))
    assert not report and report.verdict == "defect"
    (race,) = report.findings
    source = Path(__file__).read_text().splitlines()
    assert race.kind == "race"
    assert {source[site.line - 1].split("# ")[1] for site in race.sites} == {"push", "use"}
    assert "# use" in str(report)
    assert json.loads(report.to_json())["verdict"] == "defect"


def test_a_notebook_gets_the_drawing():
    report = interlock.check(handoff(False))
    shown = report._repr_html_()
    assert shown.startswith("<iframe") and html.escape("<svg") in shown
    assert shown in interlock.Sweep([interlock.check(handoff(True)), report])._repr_html_()


def test_sums_flags_and_forwarding():
    kernel = interlock.KernelBuilder("chain", 3)
    mine, total = kernel.collective("reduce", root=2)
    staged, ready = kernel.scratch("staged", 1), kernel.flag("ready")
    kernel.lane(0).send(interlock.Peer(1, 5), mine)
    kernel.lane(1).recv(interlock.Peer(0, 5), add=mine, forward=2)
    receiver, adder = kernel.lane(2), kernel.lane(2)
    receiver.recv(1, store=staged)
    receiver.set(2, ready)
    adder.await_flag(ready)
    assert interlock.check(kernel).verdict == "defect"
    adder.reduce([staged, mine], total)
    assert interlock.check(kernel).values_checked and interlock.check(kernel)


def test_run_proves_first_and_compares_with_a_reference():
    ran = interlock.run(all_gather(2), bytes="4K")
    assert (ran.wrong, ran.bytes) == (0, 4096) and ran.time_us > 0
    assert interlock.run("ring_all_reduce", ranks=2, bytes=64).wrong == 0
    with pytest.raises(interlock.NotProvedError, match="race"):
        interlock.run(handoff(False))
    with pytest.raises(interlock.InvalidArgumentError, match="lots"):
        interlock.run(all_gather(2), bytes="lots")


def test_an_export_reads_back_with_its_verdict(tmp_path):
    for name, kernel, to, verdict in (
        ("a.json", handoff(False), "json", "defect"),
        ("b.xml", "ring_all_reduce", "msccl", "proved"),
    ):
        (tmp_path / name).write_text(interlock.export(kernel, to))
        assert interlock.check(tmp_path / name).verdict == verdict
    assert "proctype" in interlock.export(handoff(True), "promela")


def test_mistakes_are_explained():
    kernel, other = interlock.KernelBuilder("one", 2), interlock.KernelBuilder("other", 2)
    lane = kernel.lane(0)
    with pytest.raises(interlock.InvalidArgumentError, match="another KernelBuilder"):
        lane.wait(other.semaphore("theirs"))
    with pytest.raises(TypeError, match="expected a Semaphore"):
        lane.wait(kernel.flag("flag"))
    with pytest.raises(ValueError, match="did you mean 'ring_all_reduce'"):
        interlock.check("ring_allreduce")
    with pytest.raises(interlock.InvalidArgumentError, match="2 ranks, not 3"):
        interlock.check(kernel, ranks=3)
    lane.touch(reads=kernel.scratch("memory", 2)[-1])
    assert interlock.check(kernel).findings[0].kind == "out_of_bounds"


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "interlock", *map(str, words)], capture_output=True, text=True, timeout=300
    )


def test_the_command_sweeps_a_python_kernel():
    ended = command("check", f"{EXAMPLES}/python/push.py:all_gather", "--ranks", "2..3", "--json")
    assert ended.returncode == 0, ended.stderr
    assert [json.loads(line)["ranks"] for line in ended.stdout.splitlines()] == [2, 3]


def test_the_command_checks_a_jax_function_against_a_collective(tmp_path):
    (tmp_path / "mine.py").write_text(
        textwrap.dedent(f"""
        import runpy
        print("chatter")
        def wrong(n):
            return *runpy.run_path({str(EXAMPLES / "pallas" / "collectives.py")!r})["permute"](n), "all_reduce"
        """)
    )
    ended = command("check", f"{tmp_path}/mine.py:wrong", "--json")
    assert ended.returncode == 1, ended.stderr
    assert json.loads(ended.stdout)["findings"][0]["kind"] == "wrong_result"


@pytest.mark.parametrize(
    ("name", "said"), [("brokn", "did you mean 'broken'?"), ("broken", "line 2"), ("number", "must return a kernel")]
)
def test_the_command_explains_a_bad_file(tmp_path, name, said):
    (tmp_path / "mine.py").write_text("def broken(n):\n    return 1 / 0\ndef number(n):\n    return n\n")
    ended = command("check", f"{tmp_path}/mine.py:{name}")
    assert ended.returncode == 2 and said in ended.stderr
