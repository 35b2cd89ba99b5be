_target_: sefl_lightning.network.mobility.grid.Grid
speed: [10, 15]
