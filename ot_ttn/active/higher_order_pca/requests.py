"""Algorithms that pause until the simulator has been evaluated."""

from collections.abc import Generator, Sequence

import numpy as np

from ot_ttn.arrays import Array

type Requests[T] = Generator[Array, Array, T]  # yields x (rows, inputs); receives y (rows, outputs), NaN for a failure


def merge_requests(generators: Sequence[Requests[None]]) -> Requests[None]:
    """Advance the generators in step, so that their points can be evaluated in parallel."""
    requests = {generator: x for generator in generators if (x := next(generator, None)) is not None}
    while requests:
        y = yield np.vstack(list(requests.values()))
        responses = np.split(y, np.cumsum([len(x) for x in requests.values()])[:-1])
        for generator, response in zip(list(requests), responses, strict=True):
            try:
                requests[generator] = generator.send(response)
            except StopIteration:
                del requests[generator]
