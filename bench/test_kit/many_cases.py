#!/usr/bin/env python3
"""Times `interlock test` on 1,000 small cases, and compares its peak memory on a short table and a long one."""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")
TYPES = ("float32", "bfloat16", "int32")
LIMIT_S = 60


def run_table(program: str, enabled: int, disabled: int) -> tuple[float, float]:
    """Returns the seconds that it took, and the peak memory of the process that reads the table, in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "cases.csv"
        with table.open("w") as file:
            file.write("op_name,input_dtypes,input_shapes,is_enabled\n")
            kinds = itertools.cycle(itertools.product(COLLECTIVES, TYPES))
            for row in range(disabled + enabled):
                file.write(f"{','.join(next(kinds))},{2 + row % 512 * 2},{row >= disabled}\n")
        start = time.monotonic()
        process = subprocess.Popen([program, "test", table, "--quiet"], stdout=subprocess.DEVNULL)
        peak_kib = 0
        while process.poll() is None:
            # The peak that wait4() gives would count this interpreter, which the process was before it started.
            peaks = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kib = int(peaks[0]) if peaks else peak_kib
            time.sleep(0.05)
        if process.returncode != 0:
            sys.exit(f"error: {program} ended with status {process.returncode}")
        return time.monotonic() - start, peak_kib / 1024


def main(program: str) -> None:
    seconds, memory = run_table(program, 1000, 0)
    print(f"{'met   ' if seconds < LIMIT_S else 'MISSED'}  1,000 small cases: {seconds:.1f} s (under {LIMIT_S} s)")
    short, long = run_table(program, 10, 0)[1], run_table(program, 10, 20_000)[1]
    print(f"peak memory: {short:.1f} MiB for 10 cases, {memory:.1f} for 1,000, {long:.1f} for 10 after 20,000 disabled")


if __name__ == "__main__":
    main(sys.argv[1])
