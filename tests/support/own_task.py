"""Formats as a user would write them."""

import cellmech as cm


def write_markdown(table, out):
    """What the built-in format writes, so that its numbers are the independent answer."""
    columns = range(len(table.header))
    for row in [None, *range(len(table.rows))]:
        out.text("|")
        for column in columns:
            out.text(" ")
            out.header(column) if row is None else out.cell(row, column)
            out.text(" ")
            out.delimiter("|")
        out.text("\n|" + " --- |" * len(columns) + "\n" if row is None else "\n")


def records(name="records", between="; ", end="\n", escape=None):
    def write(table, out):
        for row in range(len(table.rows)):
            for column in range(len(table.header)):
                out.header(column)
                out.text(": ")
                out.cell(row, column)
                out.delimiter(end if column == len(table.header) - 1 else between)

    return cm.Format(name, write, escape)


def write_columns(table, out):
    for column in range(len(table.header)):
        out.header(column)
        for row in range(len(table.rows)):
            out.text(", ")
            out.cell(row, column)
        out.text("\n")


MARKDOWN = cm.Format("my markdown", write_markdown)
RECORDS = records()
ONE_LINE = records("one line", end=". ")
COLUMNS = cm.Format("columns", write_columns)
SHOWN = cm.Table(["ship", "port", "cargo"], [["Aurora", "Bergen", "salt"], ["Petrel", "Cadiz", "wool"]])
TEMPLATE = "What is {row}'s {column}?"
