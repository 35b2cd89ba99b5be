_target_: sefl_lightning.network.mobility.trace.Trace
