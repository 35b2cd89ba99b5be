_target_: sefl_lightning.data.partition.Spatial
spread: 300 # how far from its home a class is seen
horizon: 300 # how many seconds of each route count
