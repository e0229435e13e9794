"""The ASGI application: the API and the page, inside the checks that every request passes."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.middleware import Middleware
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from vlkit import __version__
from vlkit.server import schemas
from vlkit.server.access import Access, AccessCheck
from vlkit.server.body_limit import BodyLimit
from vlkit.server.refusals import add_refusals
from vlkit.server.request_log import RequestLog
from vlkit.server.routes import router
from vlkit.server.service import Service

_PAGE = Path(__file__).with_name("page")

# For every reply: the page uses no other site, and no other site can frame it or embed a picture.
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def build_app(service: Service, access: Access) -> FastAPI:
    public = {"/", "/health", "/openapi.json", *(f"/page/{file.name}" for file in _PAGE.iterdir())}
    app = FastAPI(
        title="vlkit",
        summary="Caption photos, and tell which picture a chat is talking about.",
        version=__version__,
        docs_url=None,  # these two would load scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"logs": False, "tracing": False},  # they would hold chats' ids and text
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda app: service.running(),
        middleware=[
            # First, since a browser's preflight has no key, and a page should see why it failed.
            Middleware(
                CORSMiddleware,
                allow_origins=access.origins,
                allow_methods=["GET", "POST", "PUT", "DELETE"],
                allow_headers=["Authorization", "Content-Type", "Idempotency-Key"],
                expose_headers=["Retry-After"],
            ),
            Middleware(RequestLog),
            Middleware(AccessCheck, access, frozenset(public)),
            Middleware(BodyLimit, service.limits),
        ],
    )
    app.state.service = service
    add_refusals(app)
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    @app.get("/health", responses=schemas.errors(403))
    async def health() -> schemas.Health:
        """Answers once the models are loaded, however busy they are. Needs no key."""
        return schemas.Health(status="ok")

    return app
