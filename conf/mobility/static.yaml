_target_: sefl_lightning.network.mobility.disc.Static
