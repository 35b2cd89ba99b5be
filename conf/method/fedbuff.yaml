# @package _global_
defaults:
  - override /encoder: cnn
  - override /selection: random

method:
  _target_: sefl_lightning.methods.fedbuff.FedBuff
  server_lr: 1
  buffer: 4 # K, the arrivals that close a round
local_epochs: 1
batch_size: 20
policy: none
