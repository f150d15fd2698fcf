"""What docs/python.md takes for granted."""

import shutil

import torch

shutil.copy("stdlib/attention.tk", "attention.tk")
q, k, v = torch.randn(3, 1, 2, 40, 64).bfloat16()
a, b = torch.randn(2, 256, 256, device="cuda" if torch.cuda.is_available() else "cpu").bfloat16()
