"""Controls of the release queue behind `asarray`, `share`, `to_torch` and `to_cupy`."""

from jaxgpu._exchange.exporting import record_stream
from jaxgpu._exchange.queue import configure, flush, stats

__all__ = ["configure", "flush", "record_stream", "stats"]
