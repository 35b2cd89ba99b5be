# @package _global_
method:
  _target_: sefl_lightning.methods.ftfl.FTFL
  standardise: true # false is the paper as printed
policy: weight
