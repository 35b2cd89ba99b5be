# @package _global_
# Heavy loss at SeFL's full size. Each of four attempts fails with P, so P⁴ of uploads are lost.
defaults:
  - override /experiment: paper

channel:
  reliability: 0
  retry_decay: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      encoder: resnet101
      channel.level_loss: "[0,0,0,0],[0.5,0.5,0.5,0.5],[0.7,0.7,0.7,0.7],[0.9,0.9,0.9,0.9]"
