_target_: parts.Odd
