import pytest

from byheart.packs import read_bytes


def lines(table):
    return read_bytes("a.csv", table.encode()).text.split("\n")


@pytest.mark.parametrize(
    "table",
    [
        'item,price\nTea,3\n"Cake, large",4\n',
        "item;price\nTea;3\nCake, large;4\n",
        "sep=;\nitem;price\n;\nTea;3\nCake, large;4\n",
        "item;price\r\r\nTea;3\r\r\nCake, large;4\r\r\n",
        'item\tprice\t\nTea\t3\t\n"Cake,\nlarge"\t4\t\n',
    ],
)
def test_rows_carry_their_header(table):
    assert lines(table) == ["item: Tea; price: 3", "item: Cake, large; price: 4"]


def test_titles_and_values_are_not_taken_for_a_header():
    titled = read_bytes("a.csv", b"Menu,,\n\nitem,2023,2024\nTea,3,4\n")
    assert (titled.text, titled.lines(2, 2)) == ("Menu\nitem: Tea; 2023: 3; 2024: 4", (4, 4))
    assert lines("Tea,3\nCake,4\n") == ["Tea; 3", "Cake; 4"]
    assert lines("Tea,3,4\nCake,,6\nPie,4,5\n") == ["Tea; 3; 4", "Cake; ; 6", "Pie; 4; 5"]
    assert lines("2024-01-01,3\n2024-01-02,4\n") == ["2024-01-01; 3", "2024-01-02; 4"]


@pytest.mark.parametrize(
    "names", [("10", "20"), ("36", "38"), ("2024-01-31", "2024-02-29"), ("5%", "10%"), ("0.5", "1.5")]
)
def test_numbers_and_dates_can_name_columns(names):
    first, second = names
    assert lines(f"size,{first},{second}\nsmall,3,5\nlarge,4,8\n")[1] == f"size: large; {first}: 4; {second}: 8"


def test_a_group_names_the_columns_under_it():
    assert lines(",2023,,2024,\nregion,Q1,Q2,Q1,Q2\nNorth,1,2,3,4\n") == [
        "region: North; 2023 Q1: 1; 2023 Q2: 2; 2024 Q1: 3; 2024 Q2: 4"
    ]


def test_units_join_the_header():
    assert lines("item,price\n,$\nTea,3\nPie,4\n")[0] == "item: Tea; price $: 3"


def test_a_table_that_starts_beside_another_has_its_own_header():
    table = "item,price,,,\nTea,3,,,\nPie,4,,,\nJam,1,,,\nBun,2,,name,age\nFig,5,,Ada,36\n"
    assert lines(table)[-1] == "item: Fig; price: 5; name: Ada; age: 36"


def test_after_an_empty_row_a_table_goes_on_or_another_begins():
    table = "item,price\nTea,3\nPie,5\n\nCake,4\nBun,2\n\nStaff\nname,age\nAda,36\nBo,41\n"
    assert lines(table)[2:6] == ["item: Cake; price: 4", "item: Bun; price: 2", "Staff", "name: Ada; age: 36"]


def test_stray_quotes_are_reported():
    document = read_bytes("a.csv", b'item,size\n"Pipe,3\nBolt,4\n')
    assert "Bolt,4" in document.text and "plain text" in document.warnings[0]
