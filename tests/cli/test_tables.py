import json


def test_table_shows_how_a_file_is_read(command, tmp_path):
    (tmp_path / "t.CSV").write_bytes(b"\xef\xbb\xbfid;n\r\n007;1e3\r\n008;NA\r\n")
    assert json.loads(command("table", tmp_path / "t.CSV", "--to", "json")[1]) == {
        "header": ["id", "n"],
        "rows": [["007", "1e3"], ["008", "NA"]],
    }
