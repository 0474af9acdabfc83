"""A plain table and an awkward one."""

import cellmech as cm

HEADER = ("code", "name", "color")
ROWS = (("12", "Ann", "red"), ("120", "Bo Li", "blue"), ("134", "Cy", "green"), ("7", "Di", "blue"))
TABLE = cm.Table(HEADER, ROWS, key=1)
MARKUP = "</script><img src=x onerror=\"console.error('ran')\"><b>{{ 7*7 }} %{y} $x$"
AWKWARD = cm.Table(
    ("who", MARKUP, "note"),
    (
        (MARKUP, "a <|end|> b", "two\nlines"),
        ("Bo", "", "a|b & c"),
        ("", "a <|turn|> b", "a|b & c"),
        ("Cy", MARKUP + "!", "many words " * 30),
    ),
)
