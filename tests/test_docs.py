"""The manual's examples run, its links lead somewhere, and its reference is current."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import gpureg
from docs import make_api

matplotlib.use("agg")

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
ON_THE_STAND_IN = ["docs/gpu.md", "docs/testing.md"]
GUIDES = {
    "docs/trees.md": ["DecisionTreeRegressor", "RandomForestRegressor", "ExtraTreesRegressor"],
    "docs/boosting.md": ["GradientBoostingRegressor"],
    "docs/knn.md": ["KNeighborsRegressor", "KNeighborsRegressorCV"],
    "docs/svr.md": ["SVR"],
}

# shap makes its colour maps with calls that matplotlib is retiring.
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def code_of(page):
    """Return a page's Python blocks, each on the lines where it stands in the page."""
    parts = re.split(r"(?<=```python\n)(.*?)(?=^```)", read(page), flags=re.S | re.M)
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(code, **names):
        # A kernel is compiled from its source file.
        script = tmp_path / "page.py"
        script.write_text(code, encoding="utf-8")
        exec(compile(code, script, "exec"), names | {"__name__": "page"})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    yield run
    plt.close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_of(p).strip() and p not in ON_THE_STAND_IN]
)
def test_the_examples_run(page, run):
    run(code_of(page))


@pytest.mark.parametrize("page", ON_THE_STAND_IN)
def test_the_cuda_examples_run(page, run, emulated, monkeypatch):
    monkeypatch.setattr("tests.cuda.device_array.ACCEPTS_HOST_INDICES", True)
    run(code_of(page).replace("import cupy\n", "\n"), cupy=emulated, emulated=emulated)


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in read("README.md")] == []


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_names_every_parameter(page):
    names = {name for model in GUIDES[page] for name in getattr(gpureg, model)().get_params()}
    assert [name for name in sorted(names) if not re.search(rf"`{name}[`=]", read(page))] == []


def test_the_api_reference_is_current():
    assert read("docs/api.md") == make_api.render(), "Run: python -m docs.make_api"
