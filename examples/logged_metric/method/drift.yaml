_target_: drift.Drift
