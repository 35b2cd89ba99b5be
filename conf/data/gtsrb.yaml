_target_: sefl_lightning.data.gtsrb.GTSRB
url: https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/
rotation: 10
brightness: 0.2
