_target_: parts.Trips
