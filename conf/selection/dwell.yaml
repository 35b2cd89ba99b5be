_target_: sefl_lightning.federation.selection.Dwell
fraction: 1 # C, of the eligible vehicles
dwell_seconds: null # null is what the slowest vehicle needed last round
