# @package _global_
defaults:
  - override /encoder: cnn
  - override /selection: random
  - override /topology: rsu
  - override /mobility: grid
  - override /channel: wave

method:
  _target_: sefl_lightning.methods.hierfavg.HierFAvg
local_epochs: 1
batch_size: 20
