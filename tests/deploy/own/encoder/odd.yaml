_target_: parts.Odd
outputs: 8
