# @package _global_
defaults:
  - override /objective: regression

data:
  _target_: speed.Drives
  window: 12
