_target_: sefl_lightning.models.small.mlp
image_size: 28
