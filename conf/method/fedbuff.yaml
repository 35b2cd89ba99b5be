# @package _global_
defaults:
  - override /encoder: cnn
  - override /selection: random

method:
  _target_: sefl_lightning.methods.fedbuff.FedBuff
  server_lr: 1 # on the buffer's mean; FLSim's rate is on its sum
  buffer: 4 # K, the arrivals that close a round
  staleness_exponent: 0.5 # 0 counts a stale change in full
local_epochs: 1
batch_size: 20
policy: none
