"""What the collectives need for arrays on a GPU. The calls, schedules and executor are the usual.

reductions   what `op` means, as kernels
transports   which links join each two ranks' GPUs
nccl, links  those links: NCCL, CUDA IPC, and staging through the host
array        device memory, with the few ndarray methods that the rest of the package uses
"""
