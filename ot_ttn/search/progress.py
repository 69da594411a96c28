"""The progress bar of long runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def open_progress_bar(progress: bool | None, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `update_progress(done, total)`, which draws a tqdm bar; if `progress` is None, only when interactive.

    Interactive means a terminal or a notebook. A search adds trials as it runs, so `total` may grow, and the remaining
    time is not shown.
    """
    if not (_is_interactive() if progress is None else progress):
        yield lambda done, total: None
        return
    from tqdm import tqdm

    bar_format = "ot_ttn: {n_fmt}/{total_fmt} {unit} |{bar}| {elapsed}"
    with tqdm(unit=unit, bar_format=bar_format, miniters=0) as bar:

        def update_progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update_progress


def _is_interactive() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
