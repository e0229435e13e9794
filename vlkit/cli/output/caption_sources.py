"""Which picture a caption was written for, and whether an earlier run's caption still holds."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from vlkit.cli.caption_inputs import Inputs
from vlkit.cli.output.destination import CannotResume
from vlkit.cli.output.record_formats import Record
from vlkit.errors import ImageError
from vlkit.storage.fingerprint import digest
lazy from vlkit.vision.images import ImageSource, content_hash


def content_of(image: ImageSource) -> str:
    """Empty for a file that cannot be opened."""
    try:
        return content_hash(image)
    except ImageError:
        return ""


class CaptionSources:
    def __init__(self, inputs: Inputs, distinct: bool, output: Path) -> None:
        self.inputs, self.distinct = inputs, distinct
        self._home = os.path.join(os.path.dirname(os.path.realpath(output)), "")
        self._real: Callable[[str], str] = cache(os.path.realpath)

    def place_of(self, name: str) -> str:
        """A place under the output's folder is relative, so that the two can move together."""
        return self._place(name).removeprefix(self._home)

    def describe(self, name: str, content: str) -> Record:
        source = {"place": self.place_of(name), "content": content}
        return source | ({"among": self._groups[self.inputs.groups[name]]} if self.distinct else {})

    def name_now(self, name: str, source: Record) -> tuple[str, bool]:
        """What this run calls the picture of an earlier row, and whether that row still holds."""
        place = os.path.join(self._home, source["place"])
        has_moved = self._place(name) != place
        if not has_moved and name in self.inputs.groups:
            return name, self._holds(name, source)
        if own := self._names.get(place):
            return own, self._holds(own, source)
        if namesake := self._names.get(self._place(name)):
            if not self._holds(namesake, source):
                raise CannotResume(f"its {name} was another picture, {place}")
            return namesake, True
        if content_of(place) != source["content"]:
            raise CannotResume(
                f"it has a row for {name}, which is gone, changed, or in a data set or split that "
                "this run does not read",
                "name another -o, delete such rows",
            )
        return place if has_moved else name, True

    def _holds(self, name: str, source: Record) -> bool:
        """A picture that is out of reach, as when the network is down, may not have changed."""
        try:
            now = self.describe(name, content_hash(self.inputs.load(name)))
        except ImageError as error:
            cause = f"it has a row for {name}, which cannot be read now ({error})"
            raise CannotResume(cause, "mend that, delete the row") from error
        return all(now.get(key) == source.get(key) for key in ("content", "among"))

    def _place(self, name: str) -> str:
        """The same from any working folder. Two links to one photo are still two pictures."""
        folder, file = os.path.split(name)
        return os.path.join(self._real(folder), file)

    @cached_property
    def _names(self) -> dict[str, str]:
        return {self._place(name): name for name in self.inputs.groups}

    @cached_property
    def _groups(self) -> dict[str, str]:
        """A distinct caption depends on the photo's whole group."""
        contents = defaultdict(list)
        for name, group in self.inputs.groups.items():
            contents[group].append(content_of(self.inputs.load(name)))
        return {group: digest(sorted(own)) for group, own in contents.items()}
