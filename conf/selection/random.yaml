_target_: sefl_lightning.federation.selection.Random
fraction: 1 # C, of the eligible vehicles
