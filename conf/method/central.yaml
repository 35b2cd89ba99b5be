# @package _global_
defaults:
  - override /encoder: early
  - override /optimizer: adamw

method:
  _target_: sefl_lightning.methods.central.Central
  image_format: webp # or jpeg
  sample_bytes: 200 # sets the quality; a large budget raises it
  channels: 24 # of the projected maps
  width: 48 # of the head, at most
  scouts: 3 # how many small heads are sent for ranking, at most
  scout_width: 16
  server_epochs: 16
budget_mib: 2.5
policy: none
batch_size: 64
optimizer:
  lr: 0.01
  weight_decay: 0.05
data: # The server warps the maps instead.
  rotation: 0
  brightness: 0
