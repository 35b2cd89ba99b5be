_target_: sefl_lightning.federation.selection.Dwell
