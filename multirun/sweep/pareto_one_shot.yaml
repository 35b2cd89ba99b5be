# @package _global_
# Accuracy against bytes: the methods that send sums once.
eval_every: 20

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      method: fed3r,fedncm
      method.dimensions: 256,1024,2048
      codec: fp16
