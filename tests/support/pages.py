"""Reading a report."""

from html.parser import HTMLParser
from pathlib import Path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.source = [], "", Path(path).read_text()
        self.feed(self.source)
        self.text = " ".join(self.text.split()) + " "

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f"{data} "
