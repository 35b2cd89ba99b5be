# @package _global_
method:
  _target_: sefl_lightning.methods.ftfl.FTFL
policy: weight
