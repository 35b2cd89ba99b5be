# @package _global_
# Drawn signs and a small image, so that it is done in seconds.
defaults:
  - override /data: drawn

rounds: 10
encoder:
  image_size: 64
