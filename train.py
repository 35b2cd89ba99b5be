"""python train.py method=sefl encoder=resnet101"""

from sefl_lightning.cli.train import main

if __name__ == "__main__":
    main()
