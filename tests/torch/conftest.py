import os

from tests.torch.launch import QUIET

os.environ |= QUIET  # before Ray starts, so that its workers have it too
