"""Real gloo process groups that stay alive between tests."""

import multiprocessing
import pickle
import tempfile
import traceback
import warnings

import cloudpickle
import pytest
import torch
import torch.distributed as dist

from torchmetrics_frontier import FrontierWarning

TIMEOUT = 90
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "torch._dynamo"])


class Ranks:
    def __init__(self, size, backend="gloo"):
        self.size, self.backend, self.workers = size, backend, []

    def run(self, task):
        """The result of `task(rank)` on each rank. An error or a hang fails the test and restarts the group."""
        if not self.workers:
            self._start()
        for _, pipe in self.workers:
            pipe.send_bytes(cloudpickle.dumps(task))
        results = []
        for rank, (_, pipe) in enumerate(self.workers):
            failure, result = pickle.loads(pipe.recv_bytes()) if pipe.poll(TIMEOUT) else ("it hangs", None)
            if failure:
                self.close()
                pytest.fail(f"Rank {rank}: {failure}")
            results.append(result)
        return results

    def close(self):
        for process, _ in self.workers:
            process.kill()
            process.join()
        self.workers = []

    def _start(self):
        self.folder = tempfile.TemporaryDirectory()
        for rank in range(self.size):
            ours, theirs = _CONTEXT.Pipe()
            arguments = rank, self.size, self.backend, self.folder.name, theirs
            self.workers.append((_CONTEXT.Process(target=_serve, args=arguments, daemon=True), ours))
            self.workers[-1][0].start()


def _serve(rank, size, backend, folder, pipe):
    torch.set_num_threads(1)
    warnings.simplefilter("error", FrontierWarning)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
    while True:
        task = pickle.loads(pipe.recv_bytes())
        try:
            pipe.send_bytes(pickle.dumps((None, task(rank))))
        except BaseException:
            pipe.send_bytes(pickle.dumps((traceback.format_exc(), None)))
