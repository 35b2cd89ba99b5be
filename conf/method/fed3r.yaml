# @package _global_
defaults:
  - override /encoder: early

method:
  _target_: sefl_lightning.methods.fed3r.Fed3R
  channels: 24
  dimensions: 1024
  ridge: 0.01
  unit_classes: true
policy: none
data:
  rotation: 0
  brightness: 0
