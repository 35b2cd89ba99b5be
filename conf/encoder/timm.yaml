# Name the model with encoder.name.
_target_: sefl_lightning.models.timm_encoder.timm_encoder
