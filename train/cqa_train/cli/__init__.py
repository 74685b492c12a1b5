"""The commands that need the train extra. They import torch only once their arguments are read."""
