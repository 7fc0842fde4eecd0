"""An all-gather in which every rank pushes its block to every other: interlock check push.py:all_gather"""

import interlock


def all_gather(ranks: int) -> interlock.Kernel:
    kernel = interlock.KernelBuilder("push_all_gather", ranks)
    mine, gathered = kernel.collective("all_gather")
    for rank in range(ranks):
        lane = kernel.lane(rank)
        peers = [peer for peer in range(ranks) if peer != rank]
        lane.copy(mine, gathered[rank])
        for peer in peers:
            lane.send(peer, mine)
        for peer in peers:
            lane.recv(peer, store=gathered[peer])
    return kernel.build()


if __name__ == "__main__":
    print(interlock.check(all_gather(4)))
    print(interlock.run(all_gather(2), bytes="64K"))
