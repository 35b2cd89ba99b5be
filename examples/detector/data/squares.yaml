_target_: detector.Squares
count: 200
