import json
from contextlib import ExitStack

import pytest

from tests.samples import COLOURS, shape
from tests.server.serving import on_a_thread
from vlkit import Captioner, Resolver
from vlkit.server.access import Access
from vlkit.server.catalogue import Catalogue
from vlkit.server.limits import Limits
from vlkit.server.service import Service
from vlkit.server.state import State


@pytest.fixture(scope="session")
def heads(tiny_captioner, tiny_resolver):
    return Captioner.from_pretrained(tiny_captioner), Resolver.from_pretrained(tiny_resolver)


@pytest.fixture
def library_chat(heads):
    """What `Client.chat` makes, without the server."""
    chat = heads[1].conversation()
    for colour in COLOURS:
        chat.add_images({colour: shape(colour)})
    return chat


@pytest.fixture
def shop(tmp_path):
    """A catalogue of p0 to p2, with prices, and a file that is no picture."""
    (folder := tmp_path / "shop").mkdir()
    (folder / "broken.png").write_text("not a picture")
    with (folder / "metadata.jsonl").open("w") as file:
        for number, colour in enumerate(COLOURS):
            shape(colour, number).save(folder / f"p{number}.png")
            print(json.dumps({"file_name": f"p{number}.png", "price": 10 + number}), file=file)
    return folder


@pytest.fixture
def serve(heads, tmp_path):
    """Starts a server on `tmp_path / "state"`, in the place of any that is running."""
    with ExitStack() as running:

        def start(images=None, access=None, **limits):
            running.close()
            catalogue = Catalogue.find([images] if images else []).embedded(heads[1])
            state = running.enter_context(State(tmp_path / "state"))
            service = Service(*heads, state, catalogue, Limits(**limits))
            return running.enter_context(on_a_thread(service, access or Access()))

        yield start


@pytest.fixture
def client(serve):
    return serve()
