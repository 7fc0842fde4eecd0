"""Runs a test's function on forked ranks."""

import multiprocessing
import traceback

DEADLINE_S = 240


def _report(function, rank, arguments, results):
    try:
        results.send((None, function(rank, *arguments)))
    except BaseException:
        results.send((traceback.format_exc(), None))


def on_ranks(count, function, *arguments, killed=None):
    """Each rank's result of `function(rank, *arguments)`. Rank `killed` must die instead."""
    context = multiprocessing.get_context("fork")
    processes, pipes = [], []
    try:
        for rank in range(count):
            reading, writing = context.Pipe(duplex=False)
            processes.append(context.Process(target=_report, args=(function, rank, arguments, writing)))
            processes[-1].start()
            writing.close()
            pipes.append(reading)
        results, failures = [], []
        for rank, pipe in enumerate(pipes):
            assert pipe.poll(5 if failures else DEADLINE_S), "\n".join([*failures, f"rank {rank} did not end"])
            try:
                failure, result = pipe.recv()
            except EOFError:
                failure, result = (None if rank == killed else "it died"), None
            results.append(result)
            failures += [f"rank {rank}: {failure}"] if failure else []
        assert not failures, "\n".join(failures)
        return results
    finally:
        for process in processes:
            process.kill()
            process.join()
