# @package _global_
# sefl_adaptive beside sefl, as more uploads come late.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl_adaptive,sefl
      channel.threshold: 1.0,0.3
