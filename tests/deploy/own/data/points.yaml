_target_: parts.points
classes: false
