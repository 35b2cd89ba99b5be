_target_: sefl_lightning.network.mobility.trace.Trace
trace: null # a file: SUMO's floating-car data, or a GPS table
fleet: first # of a trace with more vehicles than the run: first, random or longest
start_together: false # true moves each vehicle's first record to time 0
max_gap: null # s; a longer step is off the map. null follows the trace's usual step
day_first: null # whether 01/02/2024 is 1 February; null stops and asks
