"""Reading a written catalog as its visitor would."""

import json
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

from dmesh_dagster.catalog.addresses import page_of
from dmesh_dagster.catalog.site import write_site
from tests.support.monitoring import Watch, at


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self._texts = html, [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    @property
    def text(self):
        return " ".join("".join(self._texts).split())

    def values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]

    def section(self, name):
        return Page(re.search(rf'<section id="{name}">.*?</section>', self.html, re.S)[0])

    @property
    def code(self):
        blocks = re.findall(r"<pre.*?</pre>", self.html, re.S)
        return ["".join(Page(block)._texts) for block in blocks]


@dataclass
class Site:
    folder: Path

    def page(self, name):
        return Page((self.folder / name).read_text(encoding="utf-8"))

    def product(self, key):
        return self.page(page_of("product", key))

    @property
    def home(self):
        return self.page("index.html")

    @property
    def everything(self):
        files = (file for file in self.folder.rglob("*") if file.is_file())
        return "\n".join(file.read_text(encoding="utf-8") for file in files)

    @property
    def index(self):
        script = (self.folder / "static/index.js").read_text()
        return json.loads(script.partition("=")[2].strip().rstrip(";"))

    def dead_links(self):
        pages = {file: self.page(file) for file in self.folder.resolve().rglob("*.html")}
        ids = {file: {"", *page.values("id")} for file, page in pages.items()}
        links = [(self.folder / "index.html", entry[-1]) for entry in self.index]
        for file, page in pages.items():
            links += [(file, link) for link in page.values("href") + page.values("src")]
        dead = []
        for file, link in links:
            path, _, anchor = link.partition("#")
            target = (file.parent / path if path else file).resolve()
            is_there = target.is_file() and anchor in ids.get(target, {""})
            if not is_there and not link.startswith(("http://", "https://", "mailto:")):
                dead.append((file.name, link))
        return dead


def site_of(mesh, **after):
    """The catalog of a MeshFolder, this long after NOW."""
    folder = mesh.root.parent / "site"
    write_site(Watch(mesh).open(**after), folder, at(**after))
    return Site(folder)
