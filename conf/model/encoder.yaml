# The encoder, with a linear head that fits the objective.
_target_: sefl_lightning.models.heads.with_head
