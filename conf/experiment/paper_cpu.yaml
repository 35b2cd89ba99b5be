# @package _global_
# CPU-SIZED: SeFL's comparison shrunk until TFL takes minutes. Not comparable with the paper's numbers.
rounds: 10
local_epochs: 1
eval_every: 2
data:
  keep_every: 6
encoder:
  image_size: 64
