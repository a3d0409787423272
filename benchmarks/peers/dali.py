"""DALI, fed without a copy from buffers that PyTorch holds."""

import numpy as np
from nvidia import dali
from nvidia.dali import fn, types

from peers.pytorch import tensor, wait
from workloads import MEAN, STD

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


def train_crop(x, box, flip):
    start, end = fn.stack(box[1], box[0]), fn.stack(box[3], box[2])
    return fn.crop_mirror_normalize(
        fn.resize(x, size=[224, 224], roi_start=start, roi_end=end),
        mean=MEAN * 255,
        std=STD * 255,
        mirror=fn.cast(flip, dtype=types.INT32),
        dtype=types.FLOAT16,
        output_layout="HWC",
    )


warp = pipeline(lambda x, matrix: fn.warp_affine(x, matrix=matrix, fill_value=0))

WORKLOADS = {
    "flip": pipeline(lambda x, flag: fn.flip(x, horizontal=fn.cast(flag, dtype=types.INT32))),
    "ycbcr": convert(types.YCbCr),
    "gray": convert(types.GRAY),
    "warp_u8": warp,
    "warp_f32": warp,
    "resize_down": pipeline(lambda x: fn.resize(x, size=[224, 224])),
    "resize_cubic": pipeline(
        lambda x: fn.resize(x, size=[224, 224], interp_type=types.INTERP_CUBIC)
    ),
    "resize_up": pipeline(lambda x: fn.resize(x, size=[512, 512])),
    "train_crop": pipeline(train_crop),
    "blur": pipeline(lambda x, sigma: fn.gaussian_blur(x, window_size=13, sigma=sigma)),
}
