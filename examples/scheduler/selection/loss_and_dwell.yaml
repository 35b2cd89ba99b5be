_target_: scheduler.LossAndDwell
fraction: 0.5 # of those that will stay
min_dwell: 3 # seconds
