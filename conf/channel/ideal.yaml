_target_: sefl_lightning.network.channels.ideal.Ideal
