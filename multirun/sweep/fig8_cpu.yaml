# @package _global_
# CPU-SIZED variant of fig8.
defaults:
  - override /experiment: paper_cpu

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      encoder: resnet18,resnet34
      channel.threshold: 1.0,0.3
