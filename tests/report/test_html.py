"""Opens the page in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.exports import train
from torch_nvtx import report

NASTY = "<img src=x onerror=alert(1)><b>&amp;</script>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, export, read, tmp_path):
    for rank in (0, 1):
        process = export.process(rank)
        train(process, blocks=3, scale=lambda _, block, rank=rank: 1 + block + rank)
        with process.range(NASTY):
            process.launch(20_000_000, NASTY)
    (path := tmp_path / "report.html").write_text(report.render(read(), "html"), encoding="utf-8")
    page, trouble = browser.new_context(offline=True).new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, trouble.append)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.context.close()
    assert trouble == []


def names(page):
    return page.locator("#layers .name").all_text_contents()


def test_the_tree_sorts_searches_and_folds(page):
    blocks = [f"model.blocks.{index}" for index in range(3)]
    assert names(page) == ["step", "model", *blocks, "backward", "optimizer", NASTY]
    page.click("#layers th:has-text('Backward')")
    assert [name for name in names(page) if name in blocks] == blocks[::-1]
    page.fill("#search", "BLOCKS.1")
    assert names(page) == ["step", "model", "model.blocks.1"]
    page.fill("#search", "")
    page.locator("#layers button.toggle").first.click()
    assert sorted(names(page)) == [NASTY, "step"]


def test_a_row_shows_its_kernels_for_the_chosen_rank(page):
    page.select_option("#rank", "1")
    page.click("#layers .name:text-is('model.blocks.2')")
    cells = page.locator("#kernels td").all_text_contents()
    assert cells == ["gemm_grad", "backward", "1", "8.00", "gemm", "forward", "1", "1.00"]


def test_the_page_goes_kind_by_kind(browser, export, read, tmp_path):
    process = export.process()
    train(process)
    with process.loop("check", 0), process.range("only here"):
        process.launch(1000)
    (path := tmp_path / "report.html").write_text(report.render(read(), "html"), encoding="utf-8")
    with browser.new_page() as page:
        page.goto(path.as_uri())
        assert "only here" not in names(page)
        page.select_option("#kind", label="check")
        assert names(page) == ["check", "only here"]


def test_the_chart_has_both_directions_and_names_stay_text(page):
    page.wait_for_selector("#chart .slice")
    labels = page.locator("#chart .slice text").all_text_contents()
    assert {"forward", "backward", NASTY} <= set(labels)
    assert labels.count("blocks.2") == 2
    page.locator("#chart .slice", has_text="onerror").locator("path").click(force=True)
    page.wait_for_selector("#kernels td")
    assert page.locator("#kernels td").first.text_content() == NASTY
    assert page.locator("img, b").count() == 0
