_target_: sefl_lightning.network.channels.wave.Wave
