# @package _global_
defaults:
  - override /encoder: cnn
  - override /selection: random

method:
  _target_: sefl_lightning.methods.fedprox.FedProx
  mu: 0.1 # μ
local_epochs: 1
batch_size: 20
