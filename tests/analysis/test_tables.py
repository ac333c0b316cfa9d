"""A table's text comes back unchanged from a parser of each format."""

import csv
import io
import re
from decimal import Decimal
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st
from lxml import etree, html
from markdown_it import MarkdownIt

from slp_yolo.analysis.charts import line_chart
from slp_yolo.analysis.tables import Spread, Table, percent

WORDS = st.text("ab1 <>&_%=+-@|\\`*[]()#$~^{}\"',;!é辣\n", min_size=1).filter(str.strip)


def table(words):
    return Table("t", "Title", [words, "mAP"], [[words, Spread(Decimal("-1.5"), Decimal("0.2"))]])


@given(WORDS)
@example("=1+1")
def test_csv_holds_no_formula_and_gives_a_spread_two_columns(words):
    header, row = csv.reader(io.StringIO(table(words).csv(), newline=""))
    assert row[0].lstrip()[0] not in "=+-@"
    assert row[0] in (words, f"'{words}")
    assert (header[1:], row[1:]) == (["mAP", "mAP sd"], ["-1.5", "0.2"])


@given(WORDS)
@example("<b>&_%")
@example(r"a\|b")
def test_markdown_renders_text_as_text(words):
    page = html.fromstring(MarkdownIt().enable(["table", "strikethrough"]).render(table(words).markdown()))
    assert [(cell.text, len(cell)) for cell in page.iter("td")] == [(" ".join(words.split()), 0), ("-1.5 ± 0.2", 0)]


@given(WORDS)
def test_latex_leaves_no_special_character_bare(words):
    cell = table(words).latex().splitlines()[7].rpartition(" & ")[0]
    assert not set(re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*`]\}", "", cell)) & set("\\&%$#_{}~^<>|[*")


def test_files_are_written_in_all_three_formats():
    Table("t", "50%", ["Class", "n", "AP"], [["<b>&_%", 1200, percent(-0.0001)], ["辣", 0, None]]).write(Path())
    assert Path("t.csv").read_text("utf-8-sig").splitlines() == ["Class,n,AP", "<b>&_%,1200,0.0", "辣,0,n/a"]
    assert r"\textless{}b\textgreater{}\&\_\% & 1,200 & 0.0 \\" in Path("t.tex").read_text("utf-8")
    assert r"| &lt;b&gt;&amp;\_% | 1,200 | 0.0 |" in Path("t.md").read_text("utf-8")


def test_a_charts_legend_shows_names_as_they_are():
    names = ["_hidden", "$x^$", "<b>&_%", "辣"]
    svg = etree.fromstring(line_chart({name: [(1, 2), (2, 3)] for name in names}, "x", "y").encode())
    assert [node.text for node in svg.iter("{*}text")][-4:] == names
