"""A row is left out as a total only if its label and its sums agree."""

import pytest

HEADER = "id,name,town,qty,price\n"
ROWS = "1,Ann,Lyon,3,1.5\n2,Bob,Nice,4,2.25\n"
# The rows after the header, and the numbers of those that are totals.
REPORTS = {
    "total": (ROWS + ",Total,,7,3.75\n", [3]),
    "label in a column of numbers": (ROWS + "TOTAL (2 items),,,7,3.75\n", [3]),
    "numbered, with an average": (ROWS + "3,Total:,,7,1.875\n", [3]),
    "above a footer": (ROWS + ",Summe,,7,\nExported on Monday\n", [3]),
    "at the top": (",Total,,7,3.75\n" + ROWS, [1]),
    "no label": (ROWS + ",,,7,3.75\n", [3]),
    "subtotals": (
        ROWS + ",East Total,,7,\n3,Cy,Pau,5,1\n,Subtotal,,5,\n,Grand Total,,12,\n",
        [3, 5, 6],
    ),
    "below an unreadable number": (ROWS + "3,Cy,Pau,five,1\n,Total,,12,\n", [4]),
    "a customer named Total": (ROWS + "3,Total,Paris,9,8\n", []),
    "that customer, with one sum by chance": (ROWS + "3,Total,Paris,7,8\n", []),
    "that customer, above a total": (ROWS + "3,Total,Paris,9,8\n,Total,,16,11.75\n", [4]),
    "a film": (ROWS + "3,Total Recall,Paris,7,3.75\n", []),
    "a last row with no id": (ROWS + ",Cy,Pau,7,3.75\n", []),
}


@pytest.mark.parametrize("report", REPORTS)
def test_totals_rows_are_listed_as_rejected(cli, report):
    rows, totals = REPORTS[report]
    cli.declare({"id": "int", "name": "string", "town": "string", "qty": "int", "price": "double"})
    said = cli.load(HEADER + rows).err
    rejected = cli.rejected() if "rejected" in said else []

    assert [row for row, reason in rejected if "totals row" in reason] == totals
    assert len(cli.items()) == rows.count("\n") - len(rejected)


def test_each_of_many_groups_has_its_subtotal(cli):
    cli.declare({"name": "string", "qty": "int"})
    groups = "".join(f"bolt,{n}\nnut,5\nSubtotal,{n + 5}\n" for n in range(60))
    cli.load(f"name,qty\n{groups}Total,2070\n")

    assert cli.project.rows("SELECT count(*), sum(qty) FROM shop.items") == [(120, 2070)]


def test_total_is_no_error_that_fails_the_whole_file(cli):
    cli.project.application(rejectAllOnError=True)
    cli.declare({"name": "string", "qty": "string"}, {"writeStrategy": {"type": "OVERWRITE"}})
    cli.load("name,qty\nbolt,3\nSubtotal,3\nTotal,3\n")

    assert cli.items() == [("bolt", "3")]
