import re

from orchestration.config.reference import settings_reference
from tests.shared_data import ROOT


def test_the_settings_reference_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_reference(), "run `make docs`"


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
