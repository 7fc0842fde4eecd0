"""Start-up through a torch.distributed store."""

from contextlib import suppress
from datetime import timedelta

from torch._C._distributed_c10d import Store

from interlock.communicator import Communicator
from interlock.errors import TimedOutError


def join(store: Store, rank: int, size: int, timeout: timedelta) -> Communicator:
    own_keys: list[str] = []

    def all_gather(mine: bytes) -> list[bytes]:
        keys = [f"interlock/{len(own_keys)}/{peer}" for peer in range(size)]
        own_keys.append(keys[rank])
        store.set(keys[rank], mine)  # type: ignore[arg-type]
        try:
            store.wait(keys, timeout)
        except RuntimeError as error:
            missing = ", ".join(f"rank {peer}" for peer, key in enumerate(keys) if not store.check([key]))
            if not missing:
                raise
            raise TimedOutError(f"{missing} did not join the group within {timeout.total_seconds():g} s") from error
        return [store.get(key) for key in keys]

    try:
        communicator = Communicator.from_all_gather(all_gather, rank, size, timeout=timeout.total_seconds())
        communicator.barrier()
    finally:
        # A group that is made again gets the same prefix, and must find nothing old. Not every store can delete.
        with suppress(RuntimeError):
            for key in own_keys:
                store.delete_key(key)
    communicator.barrier()
    return communicator
