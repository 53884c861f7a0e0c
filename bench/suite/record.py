"""Every round's figures. A row keeps its peer's with its own, so that a ratio is always from one run."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from .table import Results, Row, Samples, Table


@dataclass
class Record:
    rows: dict[str, list[Samples]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Record":
        return cls(json.loads(path.read_text()))

    def write(self, path: Path) -> None:
        lines = (f"{json.dumps(name)}: {json.dumps(samples)}" for name, samples in sorted(self.rows.items()))
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def add(self, table: Table, row: Row, results: Results) -> None:
        self.rows[table.path(row)] = [results[figure] for figure in row.figures()]

    def results(self, table: Table, row: Row) -> Results:
        return dict(zip(row.figures(), self.rows.get(table.path(row), [])))

    def rounds(self, table: Table) -> str:
        counts = {len(samples) for row in table.rows for samples in self.results(table, row).values()}
        least, most = min(counts, default=0), max(counts, default=0)
        return (f"{least} to " if least < most else "") + f"{most} round{'' if most == 1 else 's'}"

    def markdown(self, table: Table) -> str:
        lines = [table.header, *(row.show(self.results(table, row)) for row in table.rows)]
        header, *body = (f"| {' | '.join(cells)} |" for cells in lines)
        rounds = self.rounds(table)
        caption = f"{'One round' if rounds == '1 round' else f'Best (median, worst) of {rounds}'} of `bench/all {table.name}`."
        return "\n".join([header, "|---" * len(table.header) + "|", *body, "", caption])
