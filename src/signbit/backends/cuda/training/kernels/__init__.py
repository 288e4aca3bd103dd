"""The Triton kernels of training. The package above joins them to autograd and the optimisers.

Every tensor here is channels-last, so a kernel sees it as flat or as (positions, channels). No
kernel waits for the host, so a whole step can be recorded in a CUDA graph, and none adds
atomically, so results repeat. A step is short enough for launches to count, and small jobs share
one. Every launch says whether multiplies and adds may fuse, as Triton's default is not stable.
"""
