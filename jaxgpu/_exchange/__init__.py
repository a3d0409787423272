"""Tensor exchange with other libraries, over DLPack and the CUDA Array Interface."""
