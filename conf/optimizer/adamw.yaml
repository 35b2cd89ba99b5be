_target_: sefl_lightning.training.optimizer.AdamW
lr: 0.001
weight_decay: 0.01
momentum: 0.9 # the first moment's decay
schedule: constant # or cosine, by round
