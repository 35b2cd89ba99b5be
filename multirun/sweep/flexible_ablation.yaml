# @package _global_
# Selection alone is flexible with the cloud. Aggregator choice alone is hierfavg with an RSU.
defaults:
  - override /experiment: flexible_paper

rounds: 200

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: hierfavg,flexible
      topology.aggregator: cloud,rsu
