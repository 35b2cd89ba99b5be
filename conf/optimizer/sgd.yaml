_target_: sefl_lightning.training.optimizer.SGD
lr: 0.01
momentum: 0.9
weight_decay: 0.0002 # the gradient of λ‖θ‖² at λ = 1e-4
schedule: constant # or cosine, by round
