_target_: sefl_lightning.federation.selection.Random
