"""What GET /metrics tells, in Prometheus's text format.

The counters lie in memory that forked workers share, with a row for each, so any worker can answer
for all and none needs a lock.
"""

from __future__ import annotations

import bisect
import itertools
import mmap
from collections.abc import Mapping

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
CLIENT_GONE = 499
"""The status under which a request is counted that got no answer, as in nginx."""
_STATUSES = (200, 400, 406, 408, 413, 415, CLIENT_GONE, 500, 503)
_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
_STATUS_CELLS = {status: index for index, status in enumerate(_STATUSES)}
_FIRST_BUCKET = len(_STATUSES)
_SECONDS = _FIRST_BUCKET + len(_BUCKETS_S) + 1
_OBSERVATIONS, _OUT_OF_BOUNDS, _DEATHS, _CELLS = range(_SECONDS + 1, _SECONDS + 5)
_COUNTERS = {
    _OBSERVATIONS: ("observations", "Observations that were answered."),
    _OUT_OF_BOUNDS: ("observations_out_of_bounds", "Those outside their space's declared bounds."),
    _DEATHS: ("worker_deaths", "Worker processes that ended by themselves."),
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Metrics:
    def __init__(self, workers: int) -> None:
        """The last row is that of the process which starts the workers."""
        self._all = memoryview(mmap.mmap(-1, 8 * _CELLS * (workers + 1))).cast("d")
        self.write_as(workers)

    def write_as(self, worker: int) -> None:
        self._row = self._all[worker * _CELLS : (worker + 1) * _CELLS]

    def count_request(self, status: int, seconds: float) -> None:
        row = self._row
        row[_STATUS_CELLS[status]] += 1
        row[_FIRST_BUCKET + bisect.bisect_left(_BUCKETS_S, seconds)] += 1
        row[_SECONDS] += seconds

    def count_observations(self, count: int, out_of_bounds: int) -> None:
        self._row[_OBSERVATIONS] += count
        self._row[_OUT_OF_BOUNDS] += out_of_bounds

    def count_death(self) -> None:
        self._row[_DEATHS] += 1

    def text(self, about_the_model: Mapping[str, str]) -> str:
        cells = self._all.tolist()
        totals = [sum(cells[cell::_CELLS]) for cell in range(_CELLS)]
        labels = [f'{key}="{value.translate(_ESCAPES)}"' for key, value in about_the_model.items()]
        lines = _family("model_info", "gauge", "The model.", {f"{{{','.join(labels)}}}": 1})
        by_status = {f'{{status="{code}"}}': totals[cell] for code, cell in _STATUS_CELLS.items()}
        lines += _family("requests_total", "counter", "Requests to /invocations.", by_status)
        up_to = list(itertools.accumulate(totals[_FIRST_BUCKET:_SECONDS]))
        edges = [*map(str, _BUCKETS_S), "+Inf"]
        times = {f'_bucket{{le="{edge}"}}': count for edge, count in zip(edges, up_to, strict=True)}
        times |= {"_sum": totals[_SECONDS], "_count": up_to[-1]}
        lines += _family("request_seconds", "histogram", "From their headers to the end.", times)
        for cell, (name, meaning) in _COUNTERS.items():
            lines += _family(f"{name}_total", "counter", meaning, {"": totals[cell]})
        return "\n".join(lines) + "\n"


def _family(name: str, kind: str, meaning: str, samples: Mapping[str, float]) -> list[str]:
    name = f"sagemaker_rl_{name}"
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
    return lines + [f"{name}{suffix} {value:.15g}" for suffix, value in samples.items()]
