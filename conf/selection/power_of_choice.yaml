_target_: sefl_lightning.federation.selection.PowerOfChoice
fraction: 0.1 # C, of the eligible vehicles
oversampling: 2 # d, as a multiple of the number that is selected
