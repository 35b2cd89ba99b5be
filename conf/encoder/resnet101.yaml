_target_: sefl_lightning.models.resnet.resnet
