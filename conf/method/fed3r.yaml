# @package _global_
defaults:
  - override /encoder: early

method:
  _target_: sefl_lightning.methods.fed3r.Fed3R
  features: auto # coefficients, or pooled as in the paper; auto is coefficients where there are any
  channels: 24 # of the projected maps
  dimensions: 1024 # the transform coefficients kept; null is all
  ridge: 0.01 # λ
  unit_classes: true # scale each class's weights to length 1
policy: none
data:
  rotation: 0
  brightness: 0
