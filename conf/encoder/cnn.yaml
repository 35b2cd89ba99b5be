_target_: sefl_lightning.models.small.cnn
image_size: 28
