"""A report as one HTML file, which loads nothing and runs no script."""

from datetime import date
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tfq.evaluation.results import endings_of, verdict_of
from tfq.utils.files import write_text, writing
from tfq.utils.numbers import for_reading
from tfq.utils.version import VERSION


def write_html(path: Path, template: str, title: str, **content: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": for_reading, "percent": _percent, "endings": endings_of, "verdict": verdict_of}
    today = date.today().isoformat()
    page = environment.get_template(template).render(content, title=title, today=today, version=VERSION)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, page)


def _percent(share: float) -> str:
    """Only all is written as 100%, and only none as 0%."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
