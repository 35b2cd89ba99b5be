# @package _global_
method:
  _target_: sefl_lightning.methods.sefl.SeFL
policy: none
