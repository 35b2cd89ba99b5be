_target_: sefl_lightning.data.partition.Dirichlet
alpha: 0.5
