"""The page's own files."""

from pathlib import Path

PAGE = Path(__file__).with_name("page")
ASSETS = {"/": PAGE / "index.html"} | {
    f"/{file.name}": file for file in sorted(PAGE.iterdir()) if file.suffix in (".js", ".css")
}
"""By the path that the controller serves each at."""
