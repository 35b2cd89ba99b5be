_target_: sefl_lightning.training.optimizer.AdamW
lr: 0.001
weight_decay: 0.01
