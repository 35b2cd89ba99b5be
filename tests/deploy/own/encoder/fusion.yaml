_target_: parts.Fusion
outputs: 8
