_target_: sefl_lightning.training.optimizer.SGD
