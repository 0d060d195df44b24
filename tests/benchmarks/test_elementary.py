from batchify import config
from benchmarks import elementary


def test_the_table_has_a_row_for_each_function_asked_for(capsys, monkeypatch):
    for setting in ("threads", "cache_dir"):  # To have them put back.
        monkeypatch.setattr(config, setting, getattr(config, setting))
    elementary.main(["tan", "power", "--rounds", "1"])
    rows = capsys.readouterr().out.splitlines()
    assert [row.split()[1] for row in rows[2:4]] == ["`tan`", "`power`"]
    assert rows[-1].startswith("Least ")
