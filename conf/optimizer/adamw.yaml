_target_: sefl_lightning.federation.optimizer.AdamW
lr: 0.001
weight_decay: 0.01
