from typing import NamedTuple

import numpy as np

from gpureg.ops.cuda.compiler import grid_index, inline, kernel, launch_threads
from gpureg.ops.devices import to_numpy


class Line(NamedTuple):
    slope: float
    offsets: object
    unread: object


class Job(NamedTuple):
    line: Line
    x: object


@inline
def evaluate(x, line: Line):
    return line.slope * x + line.offsets[line.offsets.shape[0] - 1]


@kernel
def draw_line(job: Job, out):
    i = grid_index()
    if i < len(job.x):
        out[i] = evaluate(job.x[i], job.line)


def test_a_kernel_gets_the_fields_that_it_or_its_helpers_read(cuda):
    line, out = Line(2.0, cuda.asarray([0.0, 10.0]), unread=None), cuda.empty(3)
    launch_threads(draw_line, 3, Job(line, cuda.asarray([1.0, 2.0, 3.0])), out)
    np.testing.assert_array_equal(to_numpy(out), [12.0, 14.0, 16.0])
