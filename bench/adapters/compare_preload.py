"""Times one MPI program's all-reduce with and without libinterlock_mpi.so, in turns."""

import argparse
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from unittest.mock import patch

from contenders import MPIS, Job, one_cpu_per_core, started
from tables import size_text, time_text

SIZES = [8, 256, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, 128 << 20]
TARGET = 2.2


def shim_for(mpi: str, build: Path) -> Path:
    """The default MPI's has no suffix."""
    other = build / "lib" / f"libinterlock_mpi_{mpi}.so"
    return (other if other.exists() else build / "lib" / "libinterlock_mpi.so").resolve(strict=True)


def compare(mpi: str, build: Path, rounds: int) -> None:
    cpus = one_cpu_per_core()[:2]
    with ExitStack() as stack:
        plain = stack.enter_context(started(mpi, build / "bin", 2, cpus))
        with patch.dict(os.environ, LD_PRELOAD=str(shim_for(mpi, build))):
            preloaded = stack.enter_context(started(mpi, build / "bin", 2, cpus))
        jobs = [Job("all_reduce", size) for size in SIZES]
        turns = [[(plain.measure(job), preloaded.measure(job)) for _ in range(rounds)] for job in jobs]
    ratios = [median(without / with_shim for without, with_shim in pairs) for pairs in turns]
    rows = {
        "": map(size_text, SIZES),
        mpi: (time_text(median(pair[0] for pair in pairs)) for pairs in turns),
        "preloaded": (time_text(median(pair[1] for pair in pairs)) for pairs in turns),
        "ratio": (f"{ratio:.2f}x" for ratio in ratios),
    }
    print("MPI_Allreduce of float32, 2 ranks (us)")
    for label, cells in rows.items():
        print(label.ljust(10) + "".join(cell.rjust(9) for cell in cells))
    mean = geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}x (target {TARGET}x: {'met' if mean >= TARGET else 'MISSED'})\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for mpi in MPIS:
        if shutil.which(f"mpirun.{mpi}"):
            compare(mpi, options.build, options.rounds)


if __name__ == "__main__":
    main()
