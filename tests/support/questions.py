"""Small questions of each kind."""

import cellmech as cm
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.questions import Limits

TABLE = cm.Table(("nation", "gold"), (("China", "1,300"), ("Japan", "7")), title="Medals")
OPEN = Question("open", "wtq", "Who won most?", ("China",), TABLE)
FACT = Question("fact", "tabfact", "Japan won 7.", ("1",), TABLE)
SUM = Question("sum", "gsm8k", "What is 1,000 and 18?", ("1018",))
SHORT = Limits(2, 2)
