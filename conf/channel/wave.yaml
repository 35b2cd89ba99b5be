_target_: sefl_lightning.network.channels.wave.Wave
threshold: null # null waits for every upload
deadline: total # what is held against the threshold: total, or latency alone
power_dbm: 23
mbps: 5
beacon_bytes: 192
beacon_hz: 10
