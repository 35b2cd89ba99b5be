# @package _global_
method:
  _target_: sefl_lightning.methods.hfl.HFL
policy: drop
