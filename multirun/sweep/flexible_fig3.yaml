# @package _global_
# Fig. 3 of Qayyum et al.: accuracy, F1, precision and recall by round.
defaults:
  - override /experiment: flexible_paper

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: flexible,hierfavg,fedavg
