import re
from pathlib import Path
from pkgutil import resolve_name

PAGE = Path(__file__).parents[2] / "docs" / "methods.md"


def test_every_function_that_the_manual_gives_for_an_equation_exists():
    names = re.findall(r"`((?:papers|text|comparison|topics|assignment|evaluation)\.[\w.]+)`", PAGE.read_text("utf-8"))
    functions = [name for name in names if not name.endswith((".html", ".json"))]
    assert len(functions) > 30
    for name in functions:
        resolve_name(f"streamer.{name}")
