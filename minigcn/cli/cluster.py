"""The flag `--scheduler`."""

from argparse import Namespace
from typing import Any

from minigcn.extras import import_optional


def get_method(model: Any, name: str, args: Namespace) -> Any:
    """The method `name` of `model`, which with --scheduler runs on that Dask cluster."""
    if args.scheduler is None:
        return getattr(model, name)

    def call_on_cluster(graph: Any, *arguments: Any, **options: Any) -> Any:
        from minigcn.distributed import call_method

        client_class = import_optional("distributed").Client
        try:
            client = client_class(args.scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"--scheduler is {args.scheduler!r}, but no Dask scheduler answers there: {error}. "
                "Pass the address that `dask scheduler` prints."
            ) from None
        with client:
            return call_method(name, model, graph, client, *arguments, **options)

    return call_on_cluster
