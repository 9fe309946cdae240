"""The loops of `kernels`, on a GPU. CuPy is imported only once a device array is met.

From the top down:

    array_methods, stores   what `mr.arrays` and a Frame's mappers call
    folder                  a monoid's loops over device arrays: which kernels run, on what grids
    program, units          a monoid as CUDA source, around the kernels of kernels.cuh
    flow, operations        its Python functions as statements: control flow, and arithmetic
    graphs, values          a function's blocks, and what stands for a Python value meanwhile
    compiler                NVRTC, the cache, and launching
    device                  finding CuPy and a GPU, and taking other libraries' arrays
"""
