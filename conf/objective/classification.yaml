_target_: sefl_lightning.objectives.classification.Classification
classes: null # how many there are; null takes that from the data
