_target_: sefl_lightning.models.resnet.shallow
image_size: 64
pretrained: true
weights: null # a safetensors file to use in place of the download
