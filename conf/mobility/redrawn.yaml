_target_: sefl_lightning.network.mobility.disc.Redrawn
