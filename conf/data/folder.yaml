# @package _global_
defaults:
  - override /partition: auto

data:
  _target_: sefl_lightning.data.folder.ImageFolder
