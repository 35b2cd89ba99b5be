# Becomes natural if the data says which vehicle saw each image, and iid if not.
_target_: sefl_lightning.data.partition.Natural
