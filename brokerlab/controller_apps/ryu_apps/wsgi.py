"""Answers to `ryu.app.wsgi`, which os-ken dropped: the REST interface of Ryu's apps."""

import inspect
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import routes
import webob
import webob.dec
import webob.exc

from brokerlab.controller_apps.ryu_apps import threads

F = TypeVar("F", bound=Callable[..., object])

Request = webob.Request


class Response(webob.Response):  # type: ignore[misc]
    """Takes a body of text with any content type, as Ryu's does."""

    def __init__(self, charset: str = "UTF-8", **fields: object) -> None:
        super().__init__(charset=charset, **fields)


def route(
    name: str,
    path: str,
    methods: Iterable[str] | None = None,
    requirements: Mapping[str, str] | None = None,
) -> Callable[[F], F]:
    """Marks a controller's method as the one that answers for a path."""

    def mark(method: F) -> F:
        conditions = {"method": methods} if methods else {}
        options = {"conditions": conditions, "requirements": requirements or {}}
        vars(method)["route"] = name, path, options
        return method

    return mark


class ControllerBase:
    """An app's handler of requests. One is made for each."""

    def __init__(self, req: Any, link: Any, data: Any, **config: object) -> None:
        vars(self).update(config, req=req, link=link, data=data, parent=None)

    def __call__(self, req: Any) -> object:
        variables = dict(req.urlvars)
        del variables["controller"]
        method = getattr(self, variables.pop("action", "index"))
        getattr(self, "__before__", lambda: None)()
        return method(req, **variables)


class WSGIApplication:
    """The context that apps register their controllers with."""

    def __init__(self, **config: object) -> None:
        self.config = config
        self.mapper = routes.Mapper()
        self.registory: dict[str, object] = {}
        """Each controller's data, by its class's name. Apps use Ryu's spelling."""

    def register(self, controller: type, data: object = None) -> None:
        self.registory[controller.__name__] = data
        for action, method in inspect.getmembers(controller, inspect.isfunction):
            if marked := getattr(method, "route", None):
                name, path, options = marked
                self.mapper.connect(name, path, controller=controller, action=action, **options)

    def serve(self, listening: socket.socket) -> None:
        """Answer requests from now on, each in a thread."""
        server = _Server(listening.getsockname(), _Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = listening
        server.server_name, server.server_port = listening.getsockname()[:2]
        server.setup_environ()
        server.set_app(webob.dec.wsgify(self._answer))
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _answer(self, request: Any) -> object:
        request.make_body_seekable()  # Reads it, so that a slow client does not hold up the apps.
        with threads.in_turn():
            if not (variables := self.mapper.match(environ=request.environ)):
                return webob.exc.HTTPNotFound()
            request.urlvars, kind = variables, variables["controller"]
            link = routes.URLGenerator(self.mapper, request.environ)
            controller = kind(request, link, self.registory.get(kind.__name__), **self.config)
            controller.parent = self
            return controller(request)


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Handler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Without the query, which could hold a secret."""
        self.log_message("%s %s %s", self.command, getattr(self, "path", "").split("?")[0], code)


def __getattr__(name: str) -> object:
    if "websocket" in name.lower() or name == "rpc_public":
        raise ImportError(f"ryu.app.wsgi serves REST here, and no WebSocket, so it has no {name}")
    raise AttributeError(name)
