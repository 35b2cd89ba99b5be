# @package _global_
# SeFL's Fig. 11 at full size: accuracy by Dirichlet α. TFL and HFL need a GPU.
defaults:
  - override /experiment: paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      encoder: resnet101
      partition: dirichlet
      partition.alpha: 1,0.3,0.1,0.05
      channel.threshold: 1.0,0.3
