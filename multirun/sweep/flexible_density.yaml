# @package _global_
# Fig. 4-5 of Qayyum et al.: one global round on 6 km of road, at 45, 105 and 170 vehicles a km.
defaults:
  - override /experiment: flexible_paper

rounds: 5
mobility:
  side: 1000
selection:
  fraction: 0.1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: flexible,hierfavg,fedavg
      vehicles: 270,630,1020
      topology.share: 0.1,0.2,0.3,0.4
