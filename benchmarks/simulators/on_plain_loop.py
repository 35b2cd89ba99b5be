"""FedAvg as a loop over clients, with one model object and a running sum."""

import sys

import torch
from work import Work

work = Work(*sys.argv[1:])
model = work.model()
live = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
for cohort in work.settings["cohorts"]:
    start, sums = [tensor.clone() for tensor in live], [torch.zeros_like(t) for t in live]
    samples = 0
    for client in cohort:
        torch._foreach_copy_(live, start)
        count = work.train(model, client)
        torch._foreach_add_(sums, live, alpha=count)
        samples += count
    torch._foreach_copy_(live, torch._foreach_div(sums, samples))
    work.end_round()
work.finish(model)
