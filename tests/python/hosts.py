"""Two hosts made of network namespaces; see tests/hosts/cluster."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

CLUSTER = str(Path(__file__).parents[1] / "hosts" / "cluster")


def namespaces_available():
    return subprocess.run([CLUSTER, "available"], timeout=60).returncode == 0


@contextmanager
def cluster(rails):
    name = subprocess.check_output([CLUSTER, "up", "--rails", rails], text=True, timeout=60).strip()
    try:
        yield name
    finally:
        subprocess.run([CLUSTER, "down", name], timeout=60, check=True)
