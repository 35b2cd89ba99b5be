# @package _global_
# Larger maps, a wider head, and room for every sample, so that none needs ranking.
defaults:
  - override /method: sefl_adaptive

budget_mib: 24
encoder:
  image_size: 48
method:
  channels: 32
  width: 64
  scouts: 0
  server_epochs: 15
