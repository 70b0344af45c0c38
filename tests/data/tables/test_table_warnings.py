import pytest

from flce.core.errors import InputError
from flce.data.tables.load import load_table


def load(table):
    return load_table(table, target="outcome", client_column="site")


def test_a_clean_table_draws_no_warning(patients, caplog):
    load(patients.assign(region=patients.site + " region"))
    assert not caplog.records


def test_a_mistyped_client(patients, caplog):
    patients.loc[3, "site"] = "Nort"
    load(patients)
    assert "Only one row has the client 'Nort'" in caplog.text


def test_a_test_set_that_is_a_clients_table(patients, caplog):
    sites = {site: rows.drop(columns="site") for site, rows in patients.groupby("site")}
    load_table(sites, target="outcome", test=sites["North"])
    assert "the very rows of client 'North'" in caplog.text


def test_messages_name_the_real_cause(patients):
    with pytest.raises(InputError, match="both target and client"):
        load_table(patients, target="Site", client_column="site")
    with pytest.raises(InputError, match=r"'50%' in row \d+, among numbers without %"):
        load(patients.assign(income=patients.income.astype(str).mask(patients.index == 4, "50%")))
