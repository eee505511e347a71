import re

import pytest
from support import create_vectors

import migan_keras as mk


@pytest.mark.usefixtures("features_only")
def test_the_page_has_a_chart_only_for_logged_curves():
    report = mk.compare(create_vectors(60), create_vectors(60, seed=1))
    report.curves = {"losses/generator": [(1, -0.5), (2, 0.5)]}
    page = report.save_html("report.html").read_text()
    assert "Training losses" in page and "Training lower bound" not in page
    assert "<th>metric</th>" in page and "<td>Frechet distance</td>" in page
    with pytest.raises(mk.InputError, match="already exists"):
        report.save_html("report.html")


@pytest.mark.usefixtures("features_only")
def test_the_notebook_fragment_styles_only_itself():
    report = mk.compare(create_vectors(60), create_vectors(60, seed=1))
    report.title = "<script>"
    fragment = report._repr_html_()
    assert not re.search("<(!doctype|html|head|body|title|script)", fragment)
    assert "<td>Frechet distance</td>" in fragment and "data:image/png" in fragment
    rules = re.sub(r"\(.*?\)", "", re.search("<style>(.*)</style>", fragment, re.S)[1])
    selectors = ",".join(re.findall(r"([^{}]+){", rules)).split(",")
    assert selectors and all(x.split()[0] == ".migan-report" for x in selectors)
