"""How long the page of a tree of 100,000 rows takes to open. It needs Chromium."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from torch_nvtx import report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.exports import trained


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        # Names that end in a letter are not folded.
        export = trained(Path(folder, "run.sqlite"), steps=1, blocks=100_000, name="model.b{}x")
        began = time.perf_counter()
        (path := Path(folder, "page.html")).write_text(report.render(report.read(export), "html"))
        written = time.perf_counter() - began
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#lines .name")
        print(
            f"A page of 100,000 rows, {path.stat().st_size / 1e6:.0f} MB: read and written in "
            f"{written:.1f} s, opened in {time.perf_counter() - began:.1f} s"
        )


if __name__ == "__main__":
    main()
