# A small FCOS, put together from torchvision's parts.
_target_: torchvision.models.detection.FCOS
num_classes: 2
min_size: 64
max_size: 64
backbone:
  _target_: torchvision.ops.Conv2dNormActivation
  in_channels: 3
  out_channels: 32
  kernel_size: 15
  stride: 8
anchor_generator:
  _target_: torchvision.models.detection.anchor_utils.AnchorGenerator
  sizes: [[8]]
  aspect_ratios: [[1.0]]
