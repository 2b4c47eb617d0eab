"""Importing this makes a script that was written for CUDA use the NPU."""

from npucli.faces.torch.transfer import transfer

transfer()
