# @package _global_
# Table 3 of Qayyum et al., for low targets: rounds by the fraction C.
defaults:
  - override /experiment: flexible_paper

rounds: 200

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: flexible,hierfavg,fedavg
      selection.fraction: 0.1,0.2,0.3,0.4
