_target_: sefl_lightning.models.resnet.shallow
image_size: 64
