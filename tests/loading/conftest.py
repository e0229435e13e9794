import hashlib
import re
from urllib.parse import unquote

import httpx2
import pytest
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils._http import default_client_factory, hf_request_event_hook


class Hub:
    """One repository, `acme/model`, that answers the real client in this process."""

    def __init__(self):
        self.commits, self.refs, self.requests = {}, {}, []
        self.interfere = lambda request: None  # may answer or raise in the Hub's place

    def push(self, files, ref="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    @property
    def downloaded(self):
        paths = (request.url.path for request in self.requests if request.method == "GET")
        return sorted(path.rpartition("/")[2] for path in paths if "/resolve/" in path)

    def __call__(self, request):
        self.requests.append(request)
        if response := self.interfere(request):
            return response
        route = r"(?:/api/models)?/acme/model(?:/(revision|tree|resolve)/([^/]+)/?(.*))?"
        if not (found := re.fullmatch(route, request.url.path)):
            status = 404 if "authorization" in request.headers else 401
            return httpx2.Response(status, headers={"X-Error-Code": "RepoNotFound"})
        kind, revision, name = found[1], unquote(found[2] or "main"), found[3]
        if (commit := self.refs.get(revision, revision)) not in self.commits:
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.commits[commit]
        tags = {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}
        if kind == "tree":
            tree = [
                {"type": "file", "path": p, "size": len(files[p]), "oid": tags[p]} for p in tags
            ]
            return httpx2.Response(200, json=tree)
        if kind == "resolve":
            headers = {"X-Repo-Commit": commit, "ETag": tags[name]}
            return httpx2.Response(200, headers=headers, content=files[name])
        return httpx2.Response(200, json={"id": "acme/model", "sha": commit})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """With an empty cache, no token and no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for variable in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    hub, hooks = Hub(), {"request": [hf_request_event_hook]}
    set_client_factory(
        lambda: httpx2.Client(transport=httpx2.MockTransport(hub), event_hooks=hooks)
    )
    yield hub
    set_client_factory(default_client_factory)
