_target_: sefl_lightning.network.channels.radio.Radio
threshold: null # null waits for every upload
deadline: total # what is held against the threshold: total, or latency alone
power_dbm: 23
retries: 3
bandwidth_mhz: 10
antenna_gain_db: 11 # the station's 8 and the vehicle's 3
noise_figure_db: 5
shadowing_db: 8
shadowing_metres: 50
snr_floor_db: 0
