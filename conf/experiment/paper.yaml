# @package _global_
# SeFL's own set-up. It differs from the defaults in its split alone, which leaks.
data:
  split: random
