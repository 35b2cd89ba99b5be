# @package _global_
defaults:
  - override /encoder: cnn
  - override /selection: random

method:
  _target_: sefl_lightning.methods.fedadam.FedAdam
  server_lr: 0.01
  tau: 0.001
local_epochs: 1
batch_size: 20
