# @package _global_
# CPU-SIZED variant of policies.
defaults:
  - override /experiment: paper_cpu

channel:
  threshold: 0.3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      policy: none,drop,weight
