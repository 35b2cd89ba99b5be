# Any of PyTorch's optimisers can be named like this.
_target_: torch.optim.Adam
lr: 0.001
weight_decay: 0
schedule: constant # or cosine, by round
