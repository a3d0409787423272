"""Trains a small classifier, with the augmentation inside the jitted step, on every device.

Give it a folder with a subfolder of images for each class. By default the classes are four of
scikit-image's photos, and the images are crops of them of mixed sizes.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import skimage.data
from flax.training.train_state import TrainState
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from PIL import Image, ImageOps
from tqdm import tqdm

import jaxgpu as jg

# Images are shrunk to fit slots of SLOT when they are read, and the model sees SIZE.
SLOT, SIZE = (160, 160), (48, 48)


class Classifier(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for features in (16, 32, 64):
            x = nn.relu(nn.Conv(features, (3, 3), strides=2)(x))
        return nn.Dense(self.classes)(x.mean((1, 2)))


def augment(key: jax.Array, images: jg.Padded) -> jax.Array:
    """From uint8 of mixed sizes to normalised bfloat16, resampling once."""
    keys = jax.random.split(key, 4)
    geometry = jg.random.resized_crop(keys[0], jg.Geometry.of(images), SIZE, scale=(0.3, 1))
    geometry = jg.random.affine(keys[1], jg.random.flip(keys[2], geometry), degrees=10)
    color = jg.random.color_jitter(keys[3], geometry.shape, brightness=0.3, contrast=0.3, hue=0.02)
    mean, std = jg.recipes.IMAGENET_MEAN, jg.recipes.IMAGENET_STD
    return jg.apply(images, geometry, color=color, mean=mean, std=std, dtype=jnp.bfloat16)


@jax.jit
def train_step(state: TrainState, images: jg.Padded, labels: jax.Array) -> tuple[Any, ...]:
    """Returns the new state, the loss, and the batch that the model saw."""
    batch = augment(jax.random.fold_in(jax.random.key(0), state.step), images)

    def loss_of(params: Any) -> jax.Array:
        logits = state.apply_fn(params, batch)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), loss, batch


def initial_state(classes: int) -> TrainState:
    model = Classifier(classes)
    params = jax.jit(model.init)(jax.random.key(1), np.zeros((1, *SIZE, 3), "float32"))
    return TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(3e-3))


def read_folder(folder: Path) -> list[list[np.ndarray]]:
    """The images of each class."""

    def read(path: Path) -> np.ndarray:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        image.thumbnail(SLOT[::-1])
        return np.asarray(image)

    def is_image(path: Path) -> bool:
        return path.suffix.lower() in Image.registered_extensions()

    classes = (sorted(filter(is_image, each.glob("*"))) for each in sorted(folder.iterdir()))
    return [list(map(read, paths)) for paths in classes if paths]


def crops_of_photos() -> list[list[np.ndarray]]:
    generator = np.random.default_rng(0)

    def crop(photo: np.ndarray) -> np.ndarray:
        height, width = generator.integers(64, SLOT)
        top, left = generator.integers(np.subtract(photo.shape[:2], (height, width)))
        return photo[top : top + height, left : left + width]

    photos = [
        getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")
    ]
    return [[crop(photo) for _ in range(100)] for photo in photos]


def host_batches(classes: list[list[np.ndarray]], size: int) -> Iterator[tuple[Any, np.ndarray]]:
    """This process's part of each batch."""
    generator = np.random.default_rng(0)
    examples = [(image, label) for label, images in enumerate(classes) for image in images]
    while True:
        picks = np.split(generator.integers(len(examples), size=size), jax.process_count())
        images, labels = zip(*(examples[i] for i in picks[jax.process_index()]), strict=True)
        yield jg.Padded.from_list(images, size=SLOT), np.array(labels)


def start(classes: list[list[np.ndarray]], batch_size: int) -> tuple[TrainState, Any]:
    """The state, copied to every device, and batches that are split over them."""
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))
    whole, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ([], ["batch"]))
    state = jax.device_put(jax.device_get(initial_state(len(classes))), whole)
    return state, jg.exchange.prefetch(host_batches(classes, batch_size), split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=32, help="a multiple of the number of devices")
    options = parser.parse_args()
    classes = read_folder(options.folder) if options.folder else crops_of_photos()
    if len(classes) < 2:
        parser.error("the folder needs two or more subfolders of images")

    (state, batches), losses = start(classes, options.batch), []
    with tqdm(range(options.steps), unit="step") as progress:
        for step, (images, labels) in zip(progress, batches, strict=False):
            state, loss, _ = train_step(state, images, labels)
            losses.append(loss)
            # Reading a loss waits for the device, so it is done rarely.
            if step % 10 == 0:
                progress.set_postfix(loss=f"{loss:.3f}")
    first, last = np.mean(losses[:5]), np.mean(losses[-5:])
    print(f"Over {len(classes)} classes, the loss went from {first:.3f} to {last:.3f}.")


if __name__ == "__main__":
    main()
