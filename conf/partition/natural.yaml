# The data's own vehicles, however many there are.
_target_: sefl_lightning.data.partition.Natural
