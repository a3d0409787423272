"""CV-CUDA, writing into buffers that PyTorch allocates beforehand."""

import functools

import cvcuda
import numpy as np
import torch

import jaxgpu as jg
from peers.pytorch import tensor, wait

__all__ = ["NAME", "VERSION", "WORKLOADS", "wait"]

NAME, VERSION = "CV-CUDA", cvcuda.__version__


def dense(images):
    return cvcuda.as_tensor(images, "NHWC")


def per_sample(images):
    """Only this kind of batch takes a parameter for each sample."""
    layout = cvcuda.Format.RGBf32 if images.is_floating_point() else cvcuda.Format.RGB8
    return cvcuda.as_images(list(images), layout)


def blank(source, *sample):
    return source.new_empty((len(source), *sample))


def flip(x, flags):
    source = tensor(x)
    # 1 flips horizontally, and 2 is no flip code and copies.
    codes = cvcuda.as_tensor(tensor(2 - flags.astype("int32")), "N")
    return functools.partial(
        cvcuda.flip_into, per_sample(torch.empty_like(source)), per_sample(source), codes
    )


def convert(code, channels, rows=None):
    def prepare(x):
        source = tensor(x)
        result = blank(source, rows or x.shape[1], x.shape[2], channels)
        return functools.partial(cvcuda.cvtcolor_into, dense(result), dense(source), code)

    return [prepare]


def warp(interpolation):
    def prepare(x, matrix):
        source = tensor(x)
        rows = tensor(jg.transforms.to_opencv(matrix)[:, :2].reshape(-1, 6))
        return functools.partial(
            cvcuda.warp_affine_into,
            per_sample(torch.empty_like(source)),
            per_sample(source),
            cvcuda.as_tensor(rows, "NC"),
            int(interpolation) | int(cvcuda.Interp.WARP_INVERSE_MAP),
            border_mode=cvcuda.Border.CONSTANT,
            border_value=np.zeros(3, np.float32),
        )

    return [prepare]


WORKLOADS = {
    "flip": [flip],
    "ycbcr": convert(cvcuda.ColorConversion.RGB2YUV, 3),
    "gray": convert(cvcuda.ColorConversion.RGB2GRAY, 1),
    "nv12": convert(cvcuda.ColorConversion.YUV2RGB_NV12, 3, rows=1080),
    "hsv": convert(cvcuda.ColorConversion.RGB2HSV, 3),
    "warp_u8": warp(cvcuda.Interp.LINEAR),
    "warp_cubic": warp(cvcuda.Interp.CUBIC),
    "warp_f32": warp(cvcuda.Interp.LINEAR),
}
