"""CV-CUDA, writing into buffers that PyTorch allocates beforehand."""

import functools

import cvcuda
import numpy as np
import torch

import jaxgpu as jg
from peers.pytorch import tensor, wait

__all__ = ["NAME", "VERSION", "WORKLOADS", "wait"]

NAME, VERSION = "CV-CUDA", cvcuda.__version__
FRAME, SQUARE, SMALL = (1080, 1920, 3), (512, 512, 3), (224, 224, 3)


def dense(images):
    return cvcuda.as_tensor(images, "NHWC")


def per_sample(images):
    """Only this kind of batch takes a parameter for each sample."""
    layout = cvcuda.Format.RGBf32 if images[0].is_floating_point() else cvcuda.Format.RGB8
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


def whole_batch(operator, sample, *options, **named):
    """An operator with one set of options for the batch, whose results have the shape `sample`."""

    def prepare(x, *_):
        source = tensor(x)
        return functools.partial(
            operator, dense(blank(source, *sample)), dense(source), *options, **named
        )

    return [prepare]


def convert(code, sample):
    return whole_batch(cvcuda.cvtcolor_into, sample, code)


def shrink(interpolation):
    """Both of its antialiased resizes."""
    return [
        *whole_batch(cvcuda.hq_resize_into, SMALL, antialias=True, interpolation=interpolation),
        *whole_batch(cvcuda.pillowresize_into, SMALL, cvcuda.Format.RGB8, interpolation),
    ]


def crop(x, boxes, _):
    """Only the crop and the resize, with no flip or normalisation."""
    packed = isinstance(x, jg.Packed)
    images = [torch.tensor(image, device="cuda") for image in x.to_list()] if packed else tensor(x)
    return functools.partial(
        cvcuda.hq_resize_into,
        per_sample(images[0].new_empty((len(images), *SMALL))),
        per_sample(images),
        antialias=True,
        interpolation=cvcuda.Interp.LINEAR,
        roi=[(y0, x0, y1, x1) for x0, y0, x1, y1 in boxes.tolist()],
    )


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


def remap(x, points):
    source = tensor(x)
    return functools.partial(
        cvcuda.remap_into,
        dense(torch.empty_like(source)),
        dense(source),
        dense(tensor(points - 0.5)),
        cvcuda.Interp.LINEAR,
        cvcuda.Interp.NEAREST,
        cvcuda.Remap.ABSOLUTE,
    )


WORKLOADS = {
    "flip": [flip],
    "ycbcr": convert(cvcuda.ColorConversion.RGB2YUV, FRAME),
    "gray": convert(cvcuda.ColorConversion.RGB2GRAY, (*FRAME[:2], 1)),
    "nv12": convert(cvcuda.ColorConversion.YUV2RGB_NV12, FRAME),
    "hsv": convert(cvcuda.ColorConversion.RGB2HSV, SQUARE),
    "warp_u8": warp(cvcuda.Interp.LINEAR),
    "warp_cubic": warp(cvcuda.Interp.CUBIC),
    "warp_f32": warp(cvcuda.Interp.LINEAR),
    "remap": [remap],
    "resize_down": shrink(cvcuda.Interp.LINEAR),
    "resize_cubic": shrink(cvcuda.Interp.CUBIC),
    "resize_up": whole_batch(cvcuda.resize_into, SQUARE, cvcuda.Interp.LINEAR),
    "train_crop": [crop],
    "packed_crop": [crop],
    "blur": whole_batch(
        cvcuda.gaussian_into, SMALL, (13, 13), (2.0, 2.0), cvcuda.Border.REFLECT101
    ),
}
