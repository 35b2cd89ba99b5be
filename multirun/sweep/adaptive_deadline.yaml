# @package _global_
# sefl_adaptive beside sefl, when an upload counts only if all of it arrives within a second.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: sefl_adaptive,sefl
      channel.deadline: total
      policy: drop
      max_staleness: 0
