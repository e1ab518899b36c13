"""Fill in a template. Every page is one file that needs no network and no scripts."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ferryman.core.errors import counted
from ferryman.core.names import readable
from ferryman.core.outputs import Kind, opening_with
from ferryman.core.results import number, percent

THEME = Path(__file__).with_name("templates") / "theme.css"


def rendered(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("ferryman.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "number": number,
        "whole": "{:.0%}".format,
        "commas": "{:,}".format,
        "counted": counted,
        "jpeg": lambda content: "data:image/jpeg;base64," + base64.b64encode(content).decode(),
    }
    return readable(environment.get_template(template).render(values))


def is_page(title: str) -> Kind:
    """A test for a page of ours whose title starts with `title`."""
    return opening_with('<meta name="ferryman-format"', f"<title>{title}")


def jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()
