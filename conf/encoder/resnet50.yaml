_target_: sefl_lightning.models.resnet.resnet
image_size: 224
pretrained: true
weights: null # a safetensors file to use in place of the download
