# @package _global_
method:
  _target_: sefl_lightning.methods.sefl.SeFL
  server_epochs: 5
  standardise: true # false is the paper as printed
policy: none
