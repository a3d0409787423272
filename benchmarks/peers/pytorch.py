"""PyTorch and torchvision, eager, each in the memory layout that it prefers."""

import functools

import numpy as np
import torch
import torchvision
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as vision

NAME, VERSION = "PyTorch", f"{torch.__version__} with torchvision {torchvision.__version__}"


def wait(_):
    torch.cuda.synchronize()


def tensor(x):
    """A copy that PyTorch owns."""
    copy = torch.from_dlpack(x).clone()
    torch.cuda.synchronize()
    return copy


def channels_last(x):
    return tensor(x).movedim(-1, 1)


def planar(x):
    return channels_last(x).contiguous()


def flip(x, _):
    """PyTorch has no flag a sample, so this flips them all."""
    images = tensor(x)
    return lambda: images.flip(2)


def in_both_layouts(function, *options):
    """Ways to call a function of torchvision, with one set of options for the whole batch."""

    def way(convert):
        return lambda x, *_: functools.partial(function, convert(x), *options)

    return [way(planar), way(channels_last)]


def about_centre(matrix):
    """The workloads' matrices keep the centre, which is the origin of PyTorch's coordinates."""
    return tensor(matrix.at[..., 2].set(0))


def resample(images, theta, mode="bilinear"):
    grid = functional.affine_grid(theta, images.shape, align_corners=False)
    return functional.grid_sample(images, grid, mode, align_corners=False)


def warp(mode):
    def prepare(x, matrix):
        images, theta = planar(x), about_centre(matrix)
        if images.is_floating_point():
            return lambda: resample(images, theta, mode)
        return lambda: resample(images.float(), theta, mode).round_().clamp_(0, 255).byte()

    return prepare


def grid_of(x, points):
    """In the images' dtype, as PyTorch requires."""
    return tensor((points * 2 / np.float32(x.shape[-2:0:-1]) - 1).astype(x.dtype))


grid_sample = functools.partial(functional.grid_sample, align_corners=False)


def remap(convert):
    return lambda x, points: functools.partial(grid_sample, convert(x), grid_of(x, points))


def with_gradients(function, convert_geometry):
    def prepare(x, geometry, cotangent):
        inputs = planar(x).requires_grad_(), convert_geometry(x, geometry).requires_grad_()
        given = planar(cotangent)
        return lambda: torch.autograd.grad(function(*inputs), inputs, given)

    return [prepare]


WORKLOADS = {
    "flip": [flip],
    "gray": in_both_layouts(vision.rgb_to_grayscale),
    "warp_u8": [warp("bilinear")],
    "warp_cubic": [warp("bicubic")],
    "warp_f32": [warp("bilinear")],
    **{name: [remap(planar), remap(channels_last)] for name in ("remap", "features", "volume")},
    "warp_grad": with_gradients(resample, lambda _, matrix: about_centre(matrix)),
    "remap_grad": with_gradients(grid_sample, grid_of),
    "resize_down": in_both_layouts(vision.resize, [224, 224]),
    "resize_cubic": in_both_layouts(vision.resize, [224, 224], InterpolationMode.BICUBIC),
    "resize_up": in_both_layouts(functional.interpolate, 512, None, "bilinear"),
    "blur": in_both_layouts(vision.gaussian_blur, [13, 13], [2.0, 2.0]),
}
