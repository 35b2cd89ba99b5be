# @package _global_
defaults:
  - override /encoder: early

method:
  _target_: sefl_lightning.methods.fedncm.FedNCM
  channels: 24
  dimensions: null
policy: none
data:
  rotation: 0
  brightness: 0
