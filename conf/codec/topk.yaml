_target_: sefl_lightning.coding.weights.TopK
fraction: 0.05 # of each matrix's values
