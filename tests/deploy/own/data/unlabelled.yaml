_target_: parts.Unlabelled
width: 6
