_target_: sefl_lightning.network.mobility.highway.Highway
length: 2000 # m
lanes: 3 # in each direction
lane_width: 4 # m
speed: [19.4, 38.9] # m/s: 70 to 140 km/h
