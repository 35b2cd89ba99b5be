_target_: sefl_lightning.data.drawn.DrawnSigns
