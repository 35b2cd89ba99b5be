# Every key, with its default. A group's keys are declared once, here, and each option takes only
# those that it uses, so a key never breaks a sweep over its group. Times are seconds, lengths metres.

defaults:
  - _self_
  - partition: exclusive
  - data: gtsrb
  - encoder: resnet18
  - optimizer: sgd
  - channel: vehicular
  - topology: star
  - mobility: redrawn
  - selection: all
  - codec: none
  - logger: wandb
  # A YAML can choose options only for the groups above its own.
  - method: sefl
  - experiment: null
  - sweep: null
  - override hydra/job_logging: stdout

seed: 0
vehicles: 5
rounds: 20
local_epochs: 5
batch_size: 64
eval_every: 1 # the last round is always scored
budget_mib: null # uplink plus downlink; sefl_adaptive and central keep to it, others fail past it

policy: drop # none, drop or weight; most methods set their own
max_staleness: 2 # S_max, for drop
staleness_decay: 0.1 # γ, for weight

cache_dir: ${oc.env:SEFL_CACHE_DIR,${sefl.cache:}}
resume: null # a run's folder
checkpoint_seconds: 30 # the least wall time between checkpoints
cohort_size: 32 # at most how many vehicles' small models train in one computation

method:
  name: ${hydra:runtime.choices.method}
  server_epochs: 5 # sefl, sefl_adaptive, central
  standardise: true # sefl, ftfl; false is the paper as printed
  sync_every: 5 # hierfavg, flexible: ε, the edge rounds in a global round
  # Each method's YAML in conf/method/ sets those of the rest that it takes.
  mu: ??? # fedprox
  server_lr: ??? # scaffold, fedadam, fedbuff
  tau: ??? # fedadam
  buffer: ??? # fedbuff: K, the arrivals that close a round
  channels: ??? # sefl_adaptive, central, fed3r, fedncm: of the projected maps
  dimensions: ??? # sefl_adaptive, fed3r, fedncm: the transform coefficients kept; null is all
  ridge: ??? # fed3r: λ
  unit_classes: ??? # fed3r: scale each class's weights to length 1
  sample_bytes: ??? # sefl_adaptive, central: sets the quality; a large budget raises it
  width: ??? # sefl_adaptive, central: of the head, at most
  scouts: ??? # sefl_adaptive, central: how many small heads are sent for ranking, at most
  scout_width: ???
  epsilon: ??? # sefl_adaptive: differential privacy for each uploaded image
  delta: ???
  image_format: ??? # central: webp or jpeg

codec:
  name: ${hydra:runtime.choices.codec}
  bits: 4 # quantised
  fraction: 0.05 # topk

encoder:
  name: ${hydra:runtime.choices.encoder} # timm: the model
  image_size: 224
  pretrained: true
  weights: null # a safetensors file to use in place of the download

data:
  name: ${hydra:runtime.choices.data}
  root: null # a folder or a zip, or for folder a CSV; null downloads
  url: ""
  split: official # official, random or track
  keep_every: 1 # gtsrb: 6 keeps every sixth frame
  shrink_to: ${encoder.image_size} # folder: the shorter side at which large images are kept
  val_fraction: 0.2
  seed: 0 # for the split and for the one augmented view of frozen methods
  rotation: 0 # degrees either way
  brightness: 0 # a fraction either way
  flip: false

partition:
  name: ${hydra:runtime.choices.partition}
  alpha: 0.5 # dirichlet
  shards: null # shards; null gives every vehicle its fill
  shards_per_vehicle: 1 # shards
  spread: 300 # spatial: how far from its home a class is seen
  horizon: 300 # spatial: how much of each route counts

optimizer:
  name: ${hydra:runtime.choices.optimizer}
  lr: 0.01
  momentum: 0.9
  weight_decay: 0.0002 # the gradient of λ‖θ‖² at λ = 1e-4
  schedule: constant # or cosine, by round

channel:
  name: ${hydra:runtime.choices.channel}
  threshold: null # null waits for every upload, but radio fits one to the payload
  deadline: total # what is held against the threshold: total, or latency alone
  power_dbm: 23
  retries: 3 # N; vehicular, radio
  # vehicular. The levels are excellent, good, fair and poor, and go to vehicles in turn.
  level_mbps: [50, 20, 5, 1]
  level_delay: [0.01, 0.03, 0.1, 0.5] # δ0
  level_loss: [0.0001, 0.001, 0.01, 0.05] # P
  radius: ${mobility.radius} # r
  distance_delay: 0.5 # β
  speed_limit: 15 # S_v
  speed_factor_limit: 2 # ε
  jitter: 0.2 # the deviation of η
  delay_scale: 1 # ω
  congestion: 1 # C
  reliability: 0.99 # R
  retry_decay: 0.9 # τ
  # wave
  mbps: 5
  beacon_bytes: 192
  beacon_hz: 10
  # radio
  bandwidth_mhz: 10
  antenna_gain_db: 11 # the station's 8 and the vehicle's 3
  noise_figure_db: 5
  shadowing_db: 8
  shadowing_metres: 50
  snr_floor_db: 0

mobility:
  name: ${hydra:runtime.choices.mobility}
  speed: [0, 30] # m/s
  radius: 1000 # redrawn, static
  side: 4500 # grid
  block: 500 # grid
  acceleration: 2.1 # grid; m/s²
  trace: null # sumo: a floating-car-data file

topology: # all for rsu
  name: ${hydra:runtime.choices.topology}
  stations: 15
  share: null # in place of stations: the units' share of all nodes, vehicles included
  file: null # in place of both: a CSV with columns x and y
  range: 300
  backhaul_mbps: 100
  cloud_delay: 0.1
  failures: [] # each [unit, first round] or [unit, first round, last round]
  failure_rate: 0 # each unit's chance of failing in a round
  repair_rounds: 10 # how long a random failure lasts
  aggregator: cloud # or rsu, chosen by Alg. 3 with the keys below
  delay_weight: 0.5 # α
  max_delay: 1 # D_max
  max_workload: 20 # Γ_max, in models
  cycles_a_client: 1.0e+6
  cycles_a_second: 2.0e+9
  service_rate: 100 # models a second
  arrivals_a_client: 1 # models a second

selection:
  name: ${hydra:runtime.choices.selection}
  fraction: 1 # C; random, resource, dwell
  min_charge: 0.2 # resource
  min_rows: null # resource; null is one batch
  min_acceleration: 0 # resource; m/s², on odd rounds after the first
  dwell_seconds: null # dwell; null is what the slowest vehicle needed last round

hardware: # a pair is a range, from which each vehicle draws its own
  vehicle_tflops: [1, 1]
  rsu_tflops: 2
  server_tflops: 10
  memory_gib: null # null is no limit
  battery_joules: null # null never runs flat
  charge: [1, 1]
  capacitance: 1.0e-28 # κ
  flops_a_cycle: 1000

trainer: # Lightning's own; + adds deterministic, benchmark, profiler or detect_anomaly
  accelerator: auto # cpu or cuda
  devices: 1 # processes on each machine, or a list of GPUs by number
  num_nodes: 1 # machines, under torchrun or srun
  precision: auto # 32-true or bf16-mixed; auto is bf16 for large models, where it is fast
inference_precision: auto # of frozen encoders: fp32, bf16 or int8; auto is bf16 where it is fast

hydra:
  searchpath:
    - file://${sefl.folder:multirun}
  output_subdir: null # Hydra would rewrite it before a finished run could be protected
  job:
    chdir: false
  job_logging:
    root:
      level: WARNING
    loggers:
      sefl_lightning:
        level: INFO
  run:
    dir: ${sefl.run:${now:%Y-%m-%d}/${now:%H-%M-%S-%f}}
  sweep:
    dir: outputs/${sefl.or:${hydra.runtime.choices.sweep},multirun}
    subdir: ${sefl.job:}
  help:
    app_name: sefl-train
    header: Federated learning among vehicles. Override any key, as in method=sefl channel.threshold=0.3.
