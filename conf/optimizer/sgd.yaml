_target_: sefl_lightning.federation.optimizer.SGD
