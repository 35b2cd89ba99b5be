# Stands for exclusive, or for auto with data of your own.
name: exclusive
_target_: sefl_lightning.data.partition.Exclusive
