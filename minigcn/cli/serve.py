"""The command `serve`."""

import logging
import sys
import warnings
from argparse import Namespace
from functools import partial
from typing import Any

import minigcn
from minigcn.cli.commands import read_model_dataset
from minigcn.cli.database import SHARED_FLAGS, check_database_flags
from minigcn.cli.edges import read_history_and_pairs
from minigcn.cli.flags import format_for_command_line, refuse_flags
from minigcn.cli.known_labels import check_known_labels_flag, select_known_labels
from minigcn.cli.report import print_report
from minigcn.cli.tables import TABLE_FLAGS
from minigcn.columns.rows import ENDPOINTS
from minigcn.extras import import_optional
from minigcn.io.text import sanitize_line
from minigcn.serving import services
from minigcn.serving.known_labels import KnownLabelService
from minigcn.serving.reloading import logger
from minigcn.serving.requests import NodeDates
from minigcn.tables.node_ids import ID_NAMES
from minigcn.tables.options import TableOptions
from minigcn.tables.roles import assign_roles
from minigcn.tables.sources import load_source


def run_serve(args: Namespace) -> None:
    for package in "starlette", "uvicorn":
        import_optional(package)
    from minigcn.serving.server import run_server

    def report_url(url: str) -> None:
        print_report({"url": url} if args.json else {"text": f"Listening on {url}"}, args.json)
        sys.stdout.flush()

    logging.basicConfig(format="%(asctime)s minigcn: %(message)s")
    logger.setLevel(logging.INFO)
    with warnings.catch_warnings():  # they go to the log, and do not accumulate for a report
        warnings.showwarning = lambda message, *_, **__: logger.warning(_format_line(message))
        run_server(partial(load_service, args), args.host, args.port, report_url, _format_line)


def load_service(args: Namespace) -> services.Service:
    model = minigcn.load(args.model_file, args.device)
    label_options = check_known_labels_flag(model, args)
    if check_database_flags(args, model, TABLE_FLAGS):
        return _load_database_service(model, args)
    if model.task_class.is_graph_level:
        refuse_flags(args, "each request to this model holds its own graphs", *TABLE_FLAGS)
        return services.GraphService(model)
    is_edge_model = model.predicts_edge_labels
    data = (
        read_history_and_pairs(model, args)[1]
        if is_edge_model
        else read_model_dataset(model, args, **label_options)
    )
    known_labels = select_known_labels(model, data, label_options) if label_options else None
    for note in data.notes:
        logger.warning(_format_line(note))
    if is_edge_model:
        return services.EdgeService(model, data.graph, _read_node_dates(model, args))
    if model.task_class.predicts_links:
        return services.LinkService(model, data.graph)
    if known_labels is not None:
        return KnownLabelService(model, data.graph, known_labels)
    return services.NodeService(model, data.graph)


def _load_database_service(model: Any, args: Namespace) -> services.Service:
    from minigcn.database.reader import FittedDatabase
    from minigcn.serving.database import DatabaseService

    refuse_flags(args, "each request holds its own rows", "rows", "time")
    flags = {name: getattr(args, name) for name in SHARED_FLAGS}
    options = TableOptions(**flags, like=model.signature_)
    database = FittedDatabase(args.database, args.schema, options)
    for note in database.notes:
        logger.warning(_format_line(note))
    return DatabaseService(model, database)


def _read_node_dates(model: Any, args: Namespace) -> NodeDates:
    """The nodes' columns that became features of their edges, as `RequestReader` takes them."""
    schema, dates = model.signature_.schema, {}
    for spec in schema.get_features("edge"):
        end, _, name = spec.name.partition(".")
        if end not in ENDPOINTS:
            continue
        is_target = schema.is_two_sided and end == ENDPOINTS[1]
        path, id_name = (args.target_nodes, None) if is_target else (args.nodes, args.id)
        id_names = [schema.get_name("target_id" if is_target else "id"), *ID_NAMES]
        roles = assign_roles(load_source(path, "nodes", args.encoding), "nodes", id_name, id_names)
        if roles.ids and (column := roles.pop_column(name)):
            ids = (f"{end}:{node}" if schema.is_two_sided else node for node in roles.ids.names)
            dates[spec.name] = dict(zip(ids, column.strings, strict=True))
    return dates


def _format_line(value: object) -> str:
    return sanitize_line(" ".join(format_for_command_line(value).split()))
