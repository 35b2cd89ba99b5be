_target_: sefl_lightning.data.partition.Shards
