"""Times torch.distributed on two ranks with the interlock and gloo backends, in turns."""

import argparse
import copy
import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
from generate import generate, shard
from hosts import cluster, namespaces_available
from ranks import on_ranks
from tables import size_text, time_text
from torch import nn

SIZES = [8, 256, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, 128 << 20]
SMALL_BYTES = 32 << 10
TURN_S = 0.04
ROUNDS = 5
MODEL = "distilbert/distilgpt2"

Groups = dict[str, dist.ProcessGroup]


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def seconds_per_call(call: Callable[[], object], repeats: int) -> float:
    """The slower rank's."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    seconds = torch.tensor((time.perf_counter() - began) / repeats, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def in_turns(calls: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> tuple[float, float, float]:
    """Median seconds with Gloo and with Interlock, and the median of their ratios."""
    for call in calls.values():
        call()
    repeats = {name: max(1, int(TURN_S / seconds_per_call(call, 1))) for name, call in calls.items()}
    turns = [{name: seconds_per_call(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    gloo, ours = ([turn[name] for turn in turns] for name in ("gloo", "interlock"))
    return median(gloo), median(ours), median(a / b for a, b in zip(gloo, ours, strict=True))


def all_reduce(groups: Groups) -> None:
    results = []
    for size in SIZES:
        tensor = torch.ones(size // 4)
        dist.all_reduce(tensor)
        assert tensor.eq(2).all()
        tensor.zero_()
        results.append(
            in_turns({name: partial(dist.all_reduce, tensor, group=group) for name, group in groups.items()})
        )
    rows = {
        "": map(size_text, SIZES),
        "gloo": (time_text(gloo * 1e6) for gloo, _, _ in results),
        "interlock": (time_text(ours * 1e6) for _, ours, _ in results),
        "ratio": (f"{ratio:.1f}x" for _, _, ratio in results),
    }
    say("dist.all_reduce of float32 (us)")
    for label, cells in rows.items():
        say(label.ljust(10) + "".join(cell.rjust(9) for cell in cells))
    for limit, target in ((SMALL_BYTES, 30), (SIZES[-1], 3)):
        least = min(result[2] for size, result in zip(SIZES, results, strict=True) if size <= limit)
        verdict = "met" if least >= target else "MISSED"
        say(f"up to {size_text(limit)}: at least {least:.1f}x (target {target}x: {verdict})")


def ddp(groups: Groups, place: str = "on one host") -> None:
    model, batch = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4))), torch.randn(16, 1024)

    def stepper(group: dist.ProcessGroup) -> Callable[[], None]:
        parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(model), process_group=group, bucket_cap_mb=4)

        def step() -> None:
            parallel(batch).square().mean().backward()
            with torch.no_grad():
                for weight in parallel.parameters():
                    weight.sub_(weight.grad, alpha=0.01)
            parallel.zero_grad()

        return step

    gloo, ours, ratio = in_turns({name: stepper(group) for name, group in groups.items()})
    say(
        f"DDP step, 16 MiB of gradients, {place}: gloo {gloo * 1e3:.1f} ms, interlock {ours * 1e3:.1f} ms, {ratio:.2f}x"
    )


def tokens(groups: Groups, model: Any) -> None:
    prompt, count = torch.tensor([[464, 14162, 835, 284, 751]]), 24
    expected = generate(model, prompt, count)
    shard(model)

    def write(group: dist.ProcessGroup) -> None:
        for layer in model.modules():
            if hasattr(layer, "group"):
                layer.group = group
        assert generate(model, prompt, count) == expected

    gloo, ours, ratio = in_turns({name: partial(write, group) for name, group in groups.items()}, rounds=3)
    say(f"distilgpt2, tokens a second: gloo {count / gloo:.1f}, interlock {count / ours:.1f}, {ratio:.2f}x")


def run_rank(rank: int, part: Callable[[Groups], None], folder: str, hosts: str | None) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "rail0,rail1,rail2,rail3" if hosts else "lo"
    if hosts:
        with open(f"/run/netns/{hosts}-{rank}") as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), 0) != 0:
                raise OSError(f"cannot enter {namespace.name}")
    dist.init_process_group("interlock", store=dist.FileStore(f"{folder}/store", 2), rank=rank, world_size=2)
    part({"gloo": dist.new_group(backend="gloo"), "interlock": dist.group.WORLD})
    dist.destroy_process_group()


def run(part: Callable[[Groups], None], hosts: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        on_ranks(2, run_rank, part, folder, hosts)


def run_across_rails() -> None:
    if not namespaces_available():
        print("DDP across rails: skipped, since network namespaces cannot be made here")
        return
    with cluster("1000,1000,1000,1000") as hosts:
        run(partial(ddp, place="across 4 x 1 Gbit/s"), hosts)


def run_tokens() -> None:
    from transformers import GPT2LMHeadModel

    try:
        model = GPT2LMHeadModel.from_pretrained(MODEL)
    except OSError as error:
        print(f"tokens a second: skipped, since {MODEL} cannot be loaded: {error}")
        return
    run(partial(tokens, model=model))


def main() -> None:
    parts = {"all_reduce": partial(run, all_reduce), "ddp": partial(run, ddp), "rails": run_across_rails}
    parts["tokens"] = run_tokens
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    torch.set_num_threads(1)  # As under torchrun.
    for name in parser.parse_args().only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
