# @package _global_
# Table 3 of Qayyum et al., with five times the local work in each round.
defaults:
  - override /experiment: flexible_paper

rounds: 50
eval_every: 5
local_epochs: 5

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: flexible,hierfavg,fedavg
