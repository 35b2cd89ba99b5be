# @package _global_
# sefl_adaptive beside sefl, on a very skewed partition.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl_adaptive,sefl
      partition: dirichlet
      partition.alpha: 0.05
