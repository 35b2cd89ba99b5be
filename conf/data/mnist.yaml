_target_: sefl_lightning.data.mnist.MNIST
url: https://ossci-datasets.s3.amazonaws.com/mnist/
