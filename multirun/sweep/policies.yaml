# @package _global_
# The three straggler policies at the tightest threshold, at SeFL's full size.
defaults:
  - override /experiment: paper

channel:
  threshold: 0.3

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      encoder: resnet101
      policy: none,drop,weight
