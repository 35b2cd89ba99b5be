_target_: parts.sensors
