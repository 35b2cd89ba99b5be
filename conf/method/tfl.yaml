# @package _global_
method:
  _target_: sefl_lightning.methods.averaging.FedAvg
policy: drop
