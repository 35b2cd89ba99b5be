_target_: torch.nn.Sequential
_args_:
  - {_target_: torch.nn.LazyLinear, out_features: 5}
  - {_target_: sefl_lightning.models.heads.UnitLength}
  - {_target_: torch.nn.Linear, in_features: 5, out_features: 2}
