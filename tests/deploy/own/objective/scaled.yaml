_target_: parts.Scaled
