import re

import pytest

from docs.generate import pages
from orchestration.config.catalogue import methods
from tests.shared_data import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_references_are_current():
    for name, text in pages().items():  # by words, since Python's versions wrap a command's help differently
        assert (ROOT / "docs" / name).read_text().split() == text.split(), f"run `make docs` for {name}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_its_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_links_to_every_page_or_the_table_of_methods_does():
    listed = (ROOT / "README.md").read_text() + (ROOT / "docs/methods.md").read_text()
    linked = set(re.findall(r"\]\((?:docs/)?([\w-]+\.md)", listed))
    assert {page.name for page in ROOT.glob("docs/*.md")} - linked == set()


def test_the_table_of_methods_has_every_recipe():
    first_cells = re.findall(r"^\| (\[.*?) \|", (ROOT / "docs/methods.md").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"`([\w-]+)`", " ".join(first_cells))) == sorted(methods())
