_target_: sefl_lightning.coding.weights.Half
