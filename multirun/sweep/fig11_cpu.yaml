# @package _global_
# CPU-SIZED variant of fig11.
defaults:
  - override /experiment: paper_cpu

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      partition: dirichlet
      partition.alpha: 1,0.05
      channel.threshold: 1.0,0.3
