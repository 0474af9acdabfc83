"""Write the tables and the figures of docs/findings.md from the stored results. It needs no model.

Each table stands between `<!-- table: NAME -->` and `<!-- end -->`, and the prose around it is left as it is.
"""

import re

from cellmech.figures.pictures import picture
from cellmech.results.saved_run import STAGE_MAP
from findings.figure import addresses_by_layer
from findings.stored import ROOT, Studied, studied_models
from findings.tables import TABLES

PAGE = ROOT / "docs" / "findings.md"
BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(page: str, models: list[Studied]) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}\n{TABLES[block[2]](models)}\n{block[3]}", page)


def main() -> None:
    models = studied_models()
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), models), encoding="utf-8")
    figures = {"findings.png": addresses_by_layer(models), "stage-map.png": models[0].study[STAGE_MAP].figure()}
    for name, figure in figures.items():
        PAGE.with_name(name).write_bytes(picture(figure, "png", width="screen"))


if __name__ == "__main__":
    main()
