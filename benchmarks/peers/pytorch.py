"""PyTorch and torchvision, eager, each in the memory layout that it prefers."""

import functools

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


def planar(x):
    return tensor(x).permute(0, 3, 1, 2).contiguous()


def flip(x, _):
    """PyTorch has no flag a sample, so this flips them all."""
    images = tensor(x)
    return lambda: images.flip(2)


def in_both_layouts(function, *options):
    """Ways to call a function of torchvision, with one set of options for the whole batch."""

    def way(convert):
        return lambda x, *_: functools.partial(function, convert(x), *options)

    return [way(planar), way(lambda x: tensor(x).permute(0, 3, 1, 2))]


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


WORKLOADS = {
    "flip": [flip],
    "gray": in_both_layouts(vision.rgb_to_grayscale),
    "warp_u8": [warp("bilinear")],
    "warp_cubic": [warp("bicubic")],
    "warp_f32": [warp("bilinear")],
    "resize_down": in_both_layouts(vision.resize, [224, 224]),
    "resize_cubic": in_both_layouts(vision.resize, [224, 224], InterpolationMode.BICUBIC),
    "resize_up": in_both_layouts(functional.interpolate, 512, None, "bilinear"),
    "blur": in_both_layouts(vision.gaussian_blur, [13, 13], [2.0, 2.0]),
}
