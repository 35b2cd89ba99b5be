# @package _global_
# The scenario of Qayyum et al. (2023). Use method=flexible, hierfavg or fedavg.
defaults:
  - override /method: flexible
  - override /data: mnist
  - override /partition: shards
  - override /topology: rsu
  - override /mobility: grid
  - override /channel: wave

vehicles: 500
rounds: 1000
round_seconds: 0 # the paper measures how long rounds take
eval_every: 10
partition:
  shards: 150
selection:
  fraction: 0.4
optimizer:
  momentum: 0
  weight_decay: 0
hardware:
  vehicle_tflops: [0.5, 1.5]
  memory_gib: [0.5, 8]
  battery_joules: 50
  charge: [0.1, 1]
