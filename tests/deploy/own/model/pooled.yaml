_target_: parts.Pooled
