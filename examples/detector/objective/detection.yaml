_target_: detector.Detection
