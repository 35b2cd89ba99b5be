_target_: sefl_lightning.objectives.regression.Regression
