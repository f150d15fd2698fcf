"""The page of `tkc explain --html`, as text and in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from environment import ROOT
from explain.reports import output_of

MARKUP = """</span></div><img src=x><b class="a">&amp; '</b><!-- </script>"""
FILE_NAME = "<i>&.tk"


@pytest.fixture(scope="module")
def page(tkc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    source = (ROOT / "samples/attention.tk").read_text()
    (folder / FILE_NAME).write_text(source.replace("peak = new_peak\n", f"peak = new_peak # {MARKUP}\n"))
    options = ("--arch", "sm_90a", "-D", "D=128", "--html", folder / "page.html")
    assert output_of(tkc, "explain", folder / FILE_NAME, *options) == ""
    return folder / "page.html"


@pytest.fixture(scope="module")
def seen(page):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs Chromium")
    reader = shutil.copy(Path(__file__).with_name("browse.html"), page.parent)
    command = [browser, "--headless", "--disable-gpu", "--disable-background-networking"]
    command += ["--allow-file-access-from-files", f"--user-data-dir={page.parent}/profile", "--dump-dom"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium does not start as root without it.
    done = subprocess.run([*command, Path(reader).as_uri()], capture_output=True, text=True, timeout=120)
    found = re.search(r'<pre id="seen">(.+?)</pre>', done.stdout)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


def test_the_page_stands_alone_and_escapes_the_source(page):
    text = page.read_text()
    assert not re.search(r"<[^>]*\b(src|href)=|url\(|@import", text)
    assert MARKUP not in text and FILE_NAME not in text and MARKUP in html.unescape(text)


@pytest.mark.slow
def test_source_text_stays_text(seen):
    assert f"peak = new_peak # {MARKUP}" in seen["source"]
    assert all(FILE_NAME in heading for heading in seen["headings"])
    assert not {"img", "i"} & set(seen["tags"])


@pytest.mark.slow
def test_a_click_finds_the_matching_lines(seen):
    assert seen["beside"] and not seen["overflows"]
    assert seen["fromSource"]["visible"] and any("o_map" in line for line in seen["fromSource"]["picked"])
    assert not any("wgmma" in line for line in seen["fromSource"]["picked"])
    (line,) = seen["fromCuda"]["picked"]
    assert seen["fromCuda"]["visible"] and line.startswith("let p = exp2(")


@pytest.mark.slow
def test_the_pictures(seen):
    def words(kind, key):
        return {text for picture in seen["pictures"] if picture["kind"] == kind for text in picture[key]}

    assert not [picture["kind"] for picture in seen["pictures"] if picture["clipped"]]
    assert words("timeline", "labels") >= {"tensor cores", "warps 0-3", "warps 4-7", "k", "v", "scores"}
    assert words("memory", "labels") >= {"k 0", "k 1", "v 0", "v 1"}
    # PTX's accumulator: four lanes share a row, two columns each, and row 8 is in registers 2 and 3.
    assert "[9, 3]: warp 0, lane 5, register 3" in words("layout", "tips")
    # The 128-byte swizzle exchanges the first two 16-byte chunks of row 1.
    assert "row 1, byte 0: at 144" in words("layout", "tips")


def test_the_timeline_follows_the_issuer_where_the_math_role_is_idle(tkc):
    page = output_of(tkc, "explain", ROOT / "samples/matmul.tk", "--arch", "sm_100a", "--html", "-")
    (timeline,) = re.findall(r'<svg class="timeline".*?</svg>', page, re.DOTALL)
    assert timeline.count("<title>product: acc") == 3 and "The map of tensor memory" in page
