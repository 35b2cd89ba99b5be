_target_: sefl_lightning.network.mobility.trace.Trace
trace: null # a floating-car-data file
