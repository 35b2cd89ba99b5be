_target_: parts.Branching
in_features: 6
out_features: 2
