_target_: sefl_lightning.network.mobility.grid.Grid
speed: [10, 15] # m/s
side: 4500
block: 500
acceleration: 2.1 # m/s²
