_target_: sefl_lightning.federation.selection.FedCS
fraction: 1 # C, of the eligible vehicles: those that are asked for their resources
deadline_seconds: null # T_round; null is round_seconds
