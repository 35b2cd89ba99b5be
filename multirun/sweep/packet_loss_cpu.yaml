# @package _global_
# CPU-SIZED variant of packet_loss.
defaults:
  - override /experiment: paper_cpu

channel:
  reliability: 0
  retry_decay: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl,ftfl,hfl,tfl
      channel.level_loss: "[0,0,0,0],[0.5,0.5,0.5,0.5],[0.7,0.7,0.7,0.7],[0.9,0.9,0.9,0.9]"
