"""JAX crops and normalises batches for a PyTorch model that runs as a CUDA graph. Needs a GPU."""

import argparse
from collections.abc import Iterator

import jax
import numpy as np
import skimage.data
import torch

import jaxgpu as jg

BATCH, SIDE = 16, 128


def host_batches(steps: int) -> Iterator[tuple[jg.Padded, np.ndarray]]:
    """Photos of mixed sizes, and a square box in each."""
    photos = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()]
    generator = np.random.default_rng(0)
    for _ in range(steps):
        picks = generator.integers(len(photos), size=BATCH)
        batch = jg.Padded.from_list([photos[i] for i in picks], size=(512, 600))
        corners = generator.uniform(0, batch.sizes[:, ::-1] - 256)
        yield batch, np.hstack([corners, corners + 256])


@jax.jit
def preprocess(photos: jg.Padded, boxes: jax.Array) -> jax.Array:
    return jg.crop_resize(photos, boxes, (SIDE, SIDE), mean=0.45, std=0.22, dtype="float16")


def capture(
    model: torch.nn.Module, images: torch.Tensor
) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    """Returns a graph that runs the model on `images`, and the tensor that it writes to."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model(images)
    graph = torch.cuda.CUDAGraph()
    # In the default mode, a thread of XLA's own would now and then destroy the capture.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        logits = model(images)
    return graph, logits


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 32, 8, 4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1)]
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(32, 10)).half().cuda()
    # A graph reads fixed addresses, so each batch is copied here.
    images = torch.zeros(BATCH, SIDE, SIDE, 3, dtype=torch.half, device="cuda")
    graph, logits = capture(model, images.permute(0, 3, 1, 2))

    total = torch.zeros(10, device="cuda")
    for photos, boxes in jg.exchange.prefetch(host_batches(steps)):
        # A view is enough, as it is only read. Its memory stays until this copy has run.
        images.copy_(jg.to_torch(preprocess(photos, boxes), copy=False))
        graph.replay()
        total += logits.sum(0)

    expected = torch.zeros_like(total)
    for batch in host_batches(steps):
        images.copy_(torch.tensor(np.asarray(preprocess(*batch))))
        expected += model(images.permute(0, 3, 1, 2)).sum(0)
    error = ((total - expected).abs().max() / expected.abs().max()).item()
    print(f"Replayed {steps} batches. Their logits differ by {error:.1e} from an eager loop's.")


if __name__ == "__main__":
    main()
