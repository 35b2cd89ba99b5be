# @package _global_
# Accuracy against bytes: the methods that send weights, on the small network that suits them here.
encoder:
  image_size: 32
data:
  rotation: 0
  brightness: 0
eval_every: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: fedavg,fedprox,scaffold,fedadam,fedbuff
      codec: none,quantised
