"""Flips, converts and warps photos of any sizes in one jitted call, and writes a contact sheet."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data
from PIL import Image, ImageOps

import jaxgpu as jg

SIDE = 224


def load(path: str) -> np.ndarray:
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


@jax.jit
def views(photos: jg.Padded, degrees: jax.Array) -> list[jax.Array]:
    """Several `[N, SIDE, SIDE, 3]` views of the photos."""
    height, width = photos.sizes.astype("float32").T
    # The square around each photo, onto the thumbnail.
    half = jnp.maximum(height, width) / 2
    box = jnp.stack([width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half], -1)
    fit = jg.transforms.from_box(box, (SIDE, SIDE))
    turn = jg.transforms.rotation(degrees=degrees, center=(SIDE / 2, SIDE / 2))
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * SIDE
    tilt = jg.transforms.from_points(
        corners, corners + np.array([[50, 30], [-50, 30], [0, 0], [0, 0]])
    )

    plain = jg.warp(photos, fit, (SIDE, SIDE), fill=255)
    return [
        plain,
        jg.warp(jg.flip(photos, horizontal=True), fit, (SIDE, SIDE), fill=255),
        jg.convert_color(jg.convert_color(plain, "rgb", "gray"), "gray", "rgb"),
        jg.warp(photos, jg.transforms.compose(fit, turn), (SIDE, SIDE), border="reflect"),
        jg.warp(plain, tilt, method="cubic", fill=255),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", help="image files; by default, scikit-image's")
    parser.add_argument("--output", default="contact_sheet.png")
    options = parser.parse_args()
    samples = (
        skimage.data.astronaut,
        skimage.data.chelsea,
        skimage.data.coffee,
        skimage.data.rocket,
    )
    images = [load(path) for path in options.photos] or [sample() for sample in samples]

    columns = views(jg.Padded.from_list(images), np.linspace(-30, 30, len(images)))
    Image.fromarray(np.vstack(np.concatenate(columns, axis=2))).save(options.output)
    print(f"Wrote {options.output} from {len(images)} photos on {columns[0].device.device_kind}.")


if __name__ == "__main__":
    main()
