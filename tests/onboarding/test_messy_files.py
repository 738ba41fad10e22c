import unicodedata

import pytest

from dmesh_dagster.onboarding.adding import table_name


def file_with(write, name, *values):
    rows = "".join(f"{index},{value}\n" for index, value in enumerate(values * 3))
    return write("orders.csv", f"id,{name}\n{rows}")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_tables_name_loses_its_accents(form):
    assert table_name(unicodedata.normalize(form, "Umsätze Été 2026")) == "umsatze_ete"


@pytest.mark.parametrize("name", ["Manager", "assignee", "nickname", "Nachname", "Geschlecht"])
def test_what_describes_a_person_is_not_copied_into_an_enum(draft, write, name):
    ran, contract = draft(file_with(write, name, "JSMITH", "BLEE"))
    assert "JSMITH" not in ran.text + contract.text


@pytest.mark.parametrize(
    ("values", "says"),
    [(("03/04/26", "25-Dec-26"), "two digits"), (("$5.00", "12 €", "3%"), "currency or percent")],
)
def test_dates_and_amounts_that_stay_text_are_pointed_out(draft, write, values, says):
    ran, _ = draft(file_with(write, "v", *values))
    assert says in ran.out


def test_lines_that_were_taken_for_a_title_are_pointed_out(draft, write):
    ran, _ = draft(write("orders.csv", "Orders,,\nid,a,b\n1,x,y\n"))
    assert "taken for a title" in ran.out


@pytest.mark.parametrize("content", ["id,v\n", "1,buyer1@example.com\n2,buyer2@example.com\n"])
def test_a_refusal_names_the_file(draft, dmesh, write, content):
    ran = dmesh("new", write("orders.csv", content))
    assert ran.code == 2
    assert "orders.csv: " in ran.text


@pytest.mark.parametrize("domain", ["main", "Teams", "sales-", "Sales Team"])
def test_a_domain_that_could_never_load_is_refused_at_once(draft, dmesh, write, folder, domain):
    assert dmesh("new", write("orders.csv", "id\n1\n"), "--domain", domain).code == 2
    assert not (folder / "contracts" / domain).exists()


def test_init_refuses_an_email_that_is_none(dmesh, folder):
    assert dmesh("init", "--email", "data-team").code == 2
    assert not any(folder.iterdir())
