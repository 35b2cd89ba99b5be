# By sample count times staleness weight.
_target_: sefl_lightning.federation.aggregation.Mean
