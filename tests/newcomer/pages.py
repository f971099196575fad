"""The code in the docs, so that what is typed is what is printed."""

import re

from tests.system.container import REPOSITORY


class Section:
    """From a heading to the next one. `Section(page)` is the text under the title."""

    def __init__(self, page, heading=""):
        _, *parts = re.split(r"^##+ ", "## \n" + (REPOSITORY / page).read_text(), flags=re.M)
        self.text = next(part for part in parts if part.startswith(heading))

    def blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```$", self.text, re.S | re.M)

    def file(self, name):
        """The block that has this name in its first line."""
        (text,) = [block for block in self.blocks(r"\w+") if block.startswith(f"# {name}\n")]
        return text

    def command(self, start):
        """The first command that starts so: in a block, after a prompt, or within a sentence."""
        pattern = rf"(?:^|^\$ |`)({re.escape(start)}[^`\n]*)"
        match = re.search(pattern, self.text, re.M)
        assert match, f"no command starts with {start!r} in\n{self.text}"
        return match[1]

    def quoted(self, pattern):
        return re.findall(f"`({pattern})`", self.text)
