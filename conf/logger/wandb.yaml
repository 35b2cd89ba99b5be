name: wandb
project: sefl-lightning
entity: null
offline: false # true stays offline even with a key
