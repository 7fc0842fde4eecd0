"""Starts the timing programs and hands them jobs. Their ranks sleep between jobs, so turns can be short."""

import os
import selectors
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

DEADLINE_S = 60
MPIS = ("openmpi", "mpich")
NAMES = ("interlock", "shared", *MPIS, "bare", "bare-shared")


class BenchmarkError(Exception):
    """A contender failed, or gave a wrong result."""


@dataclass(frozen=True)
class Job:
    collective: str
    size: int
    rewritten: bool = False

    def __str__(self) -> str:
        return f"{self.collective}:{self.size}" + (":rewritten" if self.rewritten else "")


def one_cpu_per_core() -> list[int]:
    """The CPUs that we may use, with those that share a core last."""

    def place_in_core(cpu: int) -> int:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        first = siblings.read_text().replace("-", ",").split(",")[0] if siblings.exists() else cpu
        return int(int(first) != cpu)

    return sorted(os.sched_getaffinity(0), key=lambda cpu: (place_in_core(cpu), cpu))


def takes(name: str, job: Job, ranks: int, cpus: int) -> bool:
    """Whether a contender has anything to show for a job."""
    if name.startswith("bare"):
        return job.collective == "all_reduce" and ranks == 2 <= cpus
    if name == "mpich":
        return ranks <= cpus  # It spins, and takes milliseconds a call when ranks share a core.
    return name != "shared" or job.collective not in ("all_to_all_v", "send_recv", "barrier", "wait")


def command_for(name: str, programs: Path, ranks: int, cpus: int) -> list[str]:
    """Each MPI runs with its defaults, but that the harness binds the ranks of all contenders alike."""
    if name not in NAMES:
        words = shlex.split(name)
        program = (
            [] if any("=" not in word and word != "--shared" for word in words) else [programs / "bench_interlock"]
        )
        settings = [word for word in words if "=" in word]
        rest = [word for word in words if "=" not in word]
        return ["env", *settings, *map(str, program), *rest, "--ranks", str(ranks)]
    program_name = "bench_" + {"shared": "interlock", "bare-shared": "bare"}.get(name, name)
    path = programs / program_name
    if not path.exists() or (name in MPIS and not shutil.which(f"mpirun.{name}")):
        raise BenchmarkError(f"{name} is not built or not installed; run 'make bench', or leave it out of --peers")
    if name == "mpich":
        return ["mpirun.mpich", "-n", str(ranks), str(path)]
    if name == "openmpi":
        crowded = ["--oversubscribe", "--mca", "mpi_yield_when_idle", "1"] if ranks > cpus else []
        options = ["--allow-run-as-root", "--use-hwthread-cpus", "--bind-to", "none", *crowded]
        return ["mpirun.openmpi", *options, "-n", str(ranks), str(path)]
    return [str(path), "--ranks", str(ranks), *(["--shared"] if name.endswith("shared") else [])]


@dataclass
class Contender:
    name: str
    ranks: list[socket.socket]

    def measure(self, job: Job) -> float:
        with selectors.DefaultSelector() as answers:
            for rank in self.ranks:
                answers.register(rank.fileno(), selectors.EVENT_READ, rank)
                rank.send(str(job).encode())
            ready = answers.select(DEADLINE_S)
        fields = ready[0][0].data.recv(256).split() if ready else []
        if not fields:
            raise BenchmarkError(f"{self.name} gave no answer to {job}")
        if int(fields[3]) != 0:
            raise BenchmarkError(f"{self.name} got {int(fields[3])} elements of {job} wrong")
        return float(fields[2])


def stop(process: subprocess.Popen[bytes]) -> None:
    """Its ranks leave when their sockets close; a launcher that is told to end takes any others with it."""
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.terminate()
        process.wait()


def accept(listener: socket.socket, name: str, process: subprocess.Popen[bytes]) -> socket.socket:
    listener.settimeout(1)
    for _ in range(DEADLINE_S):
        with suppress(TimeoutError):
            return listener.accept()[0]
        if process.poll() is not None:
            break
    raise BenchmarkError(f"{name} did not start")


@contextmanager
def started(name: str, programs: Path, ranks: int, cpus: list[int]) -> Iterator[Contender]:
    with ExitStack() as stack:
        path = str(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "jobs")
        listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listener.bind(path)
        listener.listen(ranks)
        command = [*command_for(name, programs, ranks, len(cpus)), "--cpus", ",".join(map(str, cpus)), "--serve", path]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        stack.callback(stop, process)
        yield Contender(name, [stack.enter_context(accept(listener, name, process)) for _ in range(ranks)])
