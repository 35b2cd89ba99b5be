# @package _global_
# SeFL's Fig. 8-10 at full size: accuracy, traffic and time. TFL and HFL need a GPU.
defaults:
  - override /experiment: paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      encoder: resnet18,resnet34,resnet50,resnet101
      channel.threshold: 1.0,0.7,0.5,0.3
