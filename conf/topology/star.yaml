_target_: sefl_lightning.network.topology.Star
