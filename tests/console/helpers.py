from html.parser import HTMLParser

SHOP = "tests.console.apps.shop"
TOKEN, READ_ONLY = "a-token-that-may-act", "a-token-that-only-looks"


class Page(HTMLParser):
    """A response as a browser would read it."""

    def __init__(self, response, status=200):
        super().__init__()
        self.elements, self._words = [], []
        self.feed(response.text.partition("</head>")[2])
        self.text = " ".join("".join(self._words).split())
        assert response.status_code == status, self.text

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._words.append(" ")

    def handle_data(self, data):
        self._words.append(data)

    def values(self, attribute, containing=""):
        found = (attributes.get(attribute) for _, attributes in self.elements)
        return [value for value in found if value and containing in value]


def placed(project):
    file = project.folder / "placed"
    return file.read_text().splitlines() if file.exists() else []
