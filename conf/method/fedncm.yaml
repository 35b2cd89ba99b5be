# @package _global_
defaults:
  - override /encoder: early

method:
  _target_: sefl_lightning.methods.fedncm.FedNCM
  features: auto # coefficients, or pooled as in the paper; auto is coefficients where there are any
  channels: 24 # of the projected maps
  dimensions: null # the transform coefficients kept; null is all
policy: none
data:
  rotation: 0
  brightness: 0
