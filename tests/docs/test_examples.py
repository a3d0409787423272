"""The scripts in examples/."""

import json
import re

import jax
import numpy as np
import pytest
from PIL import Image

from example_scripts import ROOT, run_example
from helpers import photo


@pytest.mark.costly
@pytest.mark.plain
def test_quickstart_on_its_own_photos(tmp_path):
    said = run_example("quickstart.py", "--output", tmp_path / "sheet.png", optimized=True)
    assert f"4 photos on {jax.devices()[0].device_kind}" in said
    plain, flipped, gray, *_, crop = np.split(
        np.array(Image.open(tmp_path / "sheet.png"), int), 7, axis=1
    )
    assert plain.std() > 50 and crop.std() > 40
    assert abs(plain[:, ::-1] - flipped).max() <= 1
    assert np.ptp(gray, axis=-1).max() == 0
    drawn, kept = tmp_path / "sheet.png", ROOT / "docs/images/contact_sheet.jpg"
    assert abs(np.array(Image.open(drawn), float) - np.array(Image.open(kept))).mean() < 5


@pytest.mark.costly
@pytest.mark.plain
def test_quickstart_on_files_of_mixed_sizes_and_modes(tmp_path):
    logo = np.zeros((40, 40, 4), "uint8")
    logo[10:30, 10:30] = 200, 0, 0, 255
    images = {
        "a.jpg": photo(),
        "deep.png": np.full((31, 50), 100 * 257, "uint16"),
        "logo.png": logo,
    }
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / name)
    run_example(
        "quickstart.py", *(tmp_path / name for name in images), "--output", tmp_path / "s.png"
    )
    colors, deep, logo = np.split(np.array(Image.open(tmp_path / "s.png"))[:, :224], 3)
    assert colors.shape == (224, 224, 3) and colors.std() > 40
    assert deep[112, 112].tolist() == [100] * 3
    assert (logo[20, 20].tolist(), logo[112, 112].tolist()) == ([255] * 3, [200, 0, 0])


@pytest.mark.costly
@pytest.mark.plain
def test_align_improves_a_real_pair(tmp_path):
    said = run_example("align.py", "--output", tmp_path / "aligned.png")
    before, after = map(float, re.search(r"(\S+) levels before, (\S+) after", said).groups())
    assert after < 0.75 * before
    assert np.array(Image.open(tmp_path / "aligned.png")).shape == (500, 2 * 741, 3)


@pytest.mark.costly
@pytest.mark.plain
def test_align_recovers_a_homography_that_pillow_applied(tmp_path):
    backward = np.array([[1.03, 0.04, -3], [-0.02, 0.97, 4], [1e-4, -2e-4, 1]])
    moving = Image.fromarray(photo())
    fixed = moving.transform((130, 110), Image.PERSPECTIVE, backward.ravel()[:8], Image.BICUBIC)
    paths = [tmp_path / "fixed.png", tmp_path / "moving.png"]
    # Pillow's own conversion would make the second, of 16 bits, white.
    fixed.save(paths[0])
    Image.fromarray(np.array(moving.convert("L"), "uint16") * 257).save(paths[1])
    said = run_example("align.py", *paths, "--output", tmp_path / "aligned.png")
    corners = np.array([[0, 0, 1], [130, 0, 1], [130, 110, 1], [0, 110, 1]]) @ backward.T
    got = json.loads(re.search("Corners: (.*)", said)[1])
    np.testing.assert_allclose(got, corners[:, :2] / corners[:, 2:], atol=1)


def assert_is_the_manuals(drawn):
    kept = ROOT / "docs/images" / drawn.name
    assert abs(np.array(Image.open(drawn), float) - np.array(Image.open(kept))).mean() < 2


@pytest.mark.costly
@pytest.mark.plain
def test_degraded_photos_are_worse_but_still_alike(tmp_path):
    said = run_example("degrade.py", "--output", tmp_path / "degraded.jpg")
    scores = list(map(float, re.findall(r"SSIM (\S+),", said)))
    assert len(scores) == 4 and all(0.4 < score < 0.9 for score in scores)
    assert_is_the_manuals(tmp_path / "degraded.jpg")


@pytest.mark.costly
@pytest.mark.plain
def test_nms_leaves_a_box_for_each_face(tmp_path):
    said = run_example("detect.py", "--output", tmp_path / "detected.jpg")
    assert "4 faces, 48 guesses, 4 after NMS" in said
    assert_is_the_manuals(tmp_path / "detected.jpg")


@pytest.mark.costly
@pytest.mark.plain
def test_a_scans_labels_stay_on_its_organs(tmp_path):
    said = run_example("scan.py", "--output", tmp_path / "scan.jpg")
    (millilitres, units), (_, deformed) = np.int32(re.findall(r"heart (\d+) ml of (\d+) HU", said))
    # The heart is an ellipsoid of 250 HU, whose rim is blended with its neighbours.
    assert abs(millilitres - 4 / 3 * np.pi * 5 * 4.5 * 4.5) < 5
    assert 200 < units <= 250 and 200 < deformed <= 250
    assert_is_the_manuals(tmp_path / "scan.jpg")


@pytest.mark.gpu
def test_a_graph_captured_model_gives_what_an_eager_loop_does():
    pytest.importorskip("torch")
    said = run_example("torch_graph.py", "--steps", "20")
    assert float(re.search(r"differ by (\S+)", said)[1]) < 2e-3


@pytest.mark.costly
@pytest.mark.plain
def test_the_gallery_draws_the_manuals_pictures(tmp_path):
    run_example("gallery.py", "--output", tmp_path)
    named = re.findall(r"\(images/(\w+\.jpg)\)", (ROOT / "docs/recipes.md").read_text())
    assert sorted(named) == sorted(path.name for path in tmp_path.iterdir())
    for name in named:
        drawn, kept = (
            np.array(Image.open(at / name), float) for at in (tmp_path, ROOT / "docs/images")
        )
        assert abs(drawn - kept).mean() < 1
