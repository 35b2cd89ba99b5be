# Name the model with encoder.name.
_target_: sefl_lightning.models.timm_encoder.timm_encoder
image_size: 224
pretrained: true
weights: null # a safetensors file to use in place of the download
