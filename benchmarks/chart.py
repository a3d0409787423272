"""Draws the chart of the performance page from the first table on it."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


def speed_ups() -> dict[str, float]:
    table = (DOCS / "performance.md").read_text().split("\n| Workload")[1].split("\n\n")[0]
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    column = header.index("Over the best peer") + 1
    return {row[1]: float(row[column].removesuffix("x")) for row in rows}


if __name__ == "__main__":
    ranked = dict(sorted(speed_ups().items(), key=lambda item: item[1]))
    figure, axes = plt.subplots(figsize=(7, 5), layout="constrained")
    axes.bar_label(axes.barh(ranked.keys(), ranked.values()), fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="Speed over the fastest of CV-CUDA, JAX and PyTorch", ymargin=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)
