_target_: sefl_lightning.network.roadside.RoadsideUnits
