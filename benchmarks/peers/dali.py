"""DALI, fed without a copy from buffers that PyTorch holds."""

import numpy as np
from nvidia import dali
from nvidia.dali import fn, types

from peers.pytorch import tensor, wait

__all__ = ["NAME", "VERSION", "WORKLOADS", "wait"]

NAME, VERSION = "DALI", dali.__version__


def pipeline(graph):
    def prepare(x, *parameters):
        images, on_host = tensor(x), [np.array(each) for each in parameters]
        # With no prefetching, each run does the work of exactly one batch.
        pipe = dali.Pipeline(len(x), num_threads=4, device_id=0, prefetch_queue_depth=1)
        with pipe:
            source = fn.external_source(lambda: images, device="gpu", no_copy=True, layout="HWC")
            feeds = [fn.external_source(lambda each=each: each) for each in on_host]
            pipe.set_outputs(graph(source, *feeds))
        pipe.build()
        return pipe.run

    return [prepare]


def convert(space):
    return pipeline(lambda x: fn.color_space_conversion(x, image_type=types.RGB, output_type=space))


warp = pipeline(lambda x, matrix: fn.warp_affine(x, matrix=matrix, fill_value=0))

WORKLOADS = {
    "flip": pipeline(lambda x, flag: fn.flip(x, horizontal=fn.cast(flag, dtype=types.INT32))),
    "ycbcr": convert(types.YCbCr),
    "gray": convert(types.GRAY),
    "warp_u8": warp,
    "warp_f32": warp,
}
