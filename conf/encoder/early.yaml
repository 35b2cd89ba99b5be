_target_: sefl_lightning.models.resnet.early
image_size: 32
