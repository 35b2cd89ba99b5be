_target_: parts.Fusion
