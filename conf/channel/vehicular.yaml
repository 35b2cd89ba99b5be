_target_: sefl_lightning.network.channels.vehicular.Vehicular
threshold: 1.0
deadline: latency
