_target_: speed.Forecaster
hidden: 16
