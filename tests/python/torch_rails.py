"""A DDP job for torchrun. Its arguments are a command that breaks a rail, which rank 0 runs in mid-step."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import interlock.torch  # noqa: F401


def sent_bytes():
    rows = [line.replace(":", " ").split() for line in Path("/proc/net/dev").read_text().splitlines()]
    return {row[0]: int(row[9]) for row in rows if row[0].startswith("rail")}


def step(model, batch):
    model(batch).square().mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 0.5 * weight.grad
    model.zero_grad()


def main():
    dist.init_process_group("interlock")
    rank = dist.get_rank()
    torch.manual_seed(0)
    alone, batches = nn.Sequential(nn.Linear(1024, 1024), nn.Linear(1024, 1024)), torch.randn(8, 2, 4, 1024)
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=4)
    for batch in batches[:4]:
        step(parallel, batch[rank])
    sent = sent_bytes()
    breaker = subprocess.Popen(sys.argv[1:] if rank == 0 else ["true"])
    for index, batch in enumerate(batches[4:]):
        step(parallel, batch[rank])
        assert index != 1 or breaker.wait() == 0
    for batch in batches:
        step(alone, batch.flatten(0, 1))
    torch.testing.assert_close(list(parallel.parameters()), list(alone.parameters()))
    print(json.dumps(sent))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
