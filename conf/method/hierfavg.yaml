# @package _global_
defaults:
  - override /encoder: cnn
  - override /selection: random
  - override /topology: rsu
  - override /mobility: grid
  - override /channel: wave

method:
  _target_: sefl_lightning.methods.hierfavg.HierFAvg
  sync_every: 5 # ε, the edge rounds in a global round
local_epochs: 1
batch_size: 20
