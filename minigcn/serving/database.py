"""The responses of a model of linked tables."""

from typing import Any

from minigcn.columns.rows import Rows
from minigcn.database.reader import FittedDatabase
from minigcn.database.schema import ROWS
from minigcn.kernels import Array, limit_threads
from minigcn.serving.requests import Request, check_request, remove_option_advice, transpose_rows
from minigcn.serving.services import Service
from minigcn.tables.frames import FrameTable


class DatabaseService(Service):
    """Each request has `rows`, which are predicted from the tables in `database`."""

    def __init__(self, estimator: Any, database: FittedDatabase) -> None:
        super().__init__(estimator)
        self.database = database

    def describe(self) -> dict[str, Any]:
        sizes = {name: table.row_count for name, table in self.database.tables.items()}
        return super().describe() | {"tables": sizes}

    def _compute_outputs(self, request: Request, output: str) -> tuple[Rows, Array]:
        check_request(request, [ROWS])
        if not (rows := request[ROWS]):
            raise ValueError("List at least one row in rows.")
        if time := self.database.encoder.layouts[ROWS].time:  # which a row may leave out
            blanks = {key: None for row in rows for key in row if key == time.parser.name}
            rows = [blanks | row for row in rows]
        try:
            with limit_threads(1):  # a request has too few rows to gain from threads
                data = self.database.read_rows(FrameTable(transpose_rows(ROWS, rows), ROWS))
        except ValueError as error:
            raise ValueError(remove_option_advice(error)) from None
        columns = data.key_columns
        keys = [{c.name: c.strings[row] for c in columns} for row in range(len(rows))]
        return keys, self.model.predict(data.graph, output)
