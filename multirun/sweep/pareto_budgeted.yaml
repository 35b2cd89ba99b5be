# @package _global_
# Accuracy against bytes: the methods that keep to a budget.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl_adaptive,central
      budget_mib: 0.5,1,2.5
