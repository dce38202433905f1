"""Runs the parts of a batch job, in this process or through Ray Data."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from trackrecord.errors import Invalid
from trackrecord.store.store import Store

P = TypeVar("P")
T = TypeVar("T")


def spread(
    store: Store,
    job: Callable[[Store, P], T],
    parts: Sequence[P],
    ray_address: str | None,
) -> Iterator[T]:
    """Run a job on each part, and yield the results in order. A job only reads, so Ray may safely run a part again."""
    if ray_address is None or not parts:
        return (job(store, part) for part in parts)
    return _on_ray(store, job, parts, ray_address)


def _on_ray(
    store: Store, job: Callable[[Store, P], T], parts: Sequence[P], address: str
) -> Iterator[T]:
    try:
        import ray
    except ImportError:
        raise Invalid("running on Ray needs trackrecord's `ray` extra", "ray_address") from None
    if address in ("", "local"):  # Ray would start a cluster, listening on every interface.
        raise Invalid("give the address of a Ray cluster that is running", "ray_address")
    if not ray.is_initialized():
        try:
            ray.init(address=address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError) as error:
            raise Invalid(f"cannot join Ray at {address}: {error}", "ray_address") from None
    place = store.address

    def run(item: dict[str, Any]) -> dict[str, bytes]:
        return {"result": pickle.dumps(job(Store(place), pickle.loads(item["part"])))}

    items = [{"part": pickle.dumps(part)} for part in parts]
    dataset = ray.data.from_items(items, override_num_blocks=len(items)).map(run)
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    return (pickle.loads(item["result"]) for item in dataset.iter_rows())
