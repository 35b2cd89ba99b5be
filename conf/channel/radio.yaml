_target_: sefl_lightning.network.channels.radio.Radio
