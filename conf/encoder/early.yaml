_target_: sefl_lightning.models.resnet.early
image_size: 32
pretrained: true
weights: null # a safetensors file to use in place of the download
