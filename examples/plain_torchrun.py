"""Evaluation on several processes without Lightning: torchrun --nproc-per-node 2 examples/plain_torchrun.py"""

import torch
import torch.distributed as dist

from torchmetrics_frontier import FrontierIntegral

dist.init_process_group("gloo")
rng = torch.Generator().manual_seed(dist.get_rank())  # each rank draws its own samples
metric = FrontierIntegral()

for shift in (2.0, 1.0, 0.0):  # a model that gets better
    for _ in range(10):
        metric.update(torch.randn(250, 2, generator=rng), real=True)
        metric.update(torch.randn(250, 2, generator=rng) + shift, real=False)
    report = metric.report()  # on every rank
    metric.reset()
    if dist.get_rank() == 0:
        print(f"shift {shift}: FI {report.value:.3f} ± {report.stderr:.3f} from {report.num_fake} generated rows")

dist.barrier()  # so that no rank leaves while another still reads its last message
dist.destroy_process_group()
