"""All that the public port offers: enrolment, and the few calls of Flower's Fleet API that a site needs."""

from base64 import b64encode
from collections import Counter

from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from flce.core.errors import InputError
from flce.live.membership.consortium import Consortium
from flce.live.membership.invitation import ENROL, Enrolment
from flce.live.transports.flower_link import SuperLink

JOIN, PUSHES = "/v1/fleet/activate-node", ("/v1/fleet/push-messages", "/v1/fleet/push-object")
OTHER_CALLS = ("deactivate-node", "send-node-heartbeat", "pull-messages", "pull-object")
PATHS = {JOIN, *PUSHES, *(f"/v1/fleet/{call}" for call in OTHER_CALLS)}
MOST_PUSH_BYTES = 6 * 2**20
"""Flower sends arrays in chunks of 5 MiB."""
MOST_OTHER_BYTES = 2**12


class Gate:
    """An ASGI app. Flower reads a whole body before it checks the signature, so the caps come first."""

    def __init__(self, consortium: Consortium, link: SuperLink) -> None:
        self._consortium, self._link = consortium, link
        self._sites: dict[str, str] = {}
        """By public key, as Flower's header spells it."""
        self.nodes: dict[str, int] = {}
        self.joins = Counter[str]()
        """How often each site has joined. When it joins again, it has forgotten what it was asked."""
        self.room = Counter[str]()
        """How many more bytes each site may send. It is below 0 once a site has tried to send more."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        path, length = scope["path"], request.headers.get("content-length", "")
        site = self._sites.get(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        if request.method != "POST" or path not in (ENROL, *PATHS):
            response = Response(status_code=404)
        elif not length.isdecimal() or "transfer-encoding" in request.headers:
            response = Response(status_code=411)
        elif int(length) > (MOST_PUSH_BYTES if site and path in PUSHES else MOST_OTHER_BYTES):
            response = Response(status_code=413)
        elif path == ENROL:
            response = await self._enrol(request)
        elif site is None:
            response = Response(status_code=401)
        elif path in PUSHES and self.room[site] < 0:
            response = Response(status_code=413)
        else:

            async def watch(message: Message) -> None:
                if message.get("status") == 200:  # So Flower has accepted the signature.
                    self.joins[site] += path == JOIN
                    self.room[site] -= int(length) * (path in PUSHES)
                await send(message)

            return await self._link.app(scope, receive, watch)
        return await response(scope, receive, send)

    async def _enrol(self, request: Request) -> Response:
        try:
            asked = Enrolment.model_validate_json(await request.body())
            self._consortium.admit(asked)
        except (ValidationError, ClientDisconnect):
            return Response(status_code=400)
        except InputError as error:
            return Response(str(error), 403)
        key = asked.public_key.encode()
        self._sites[b64encode(key).decode()], self.nodes[asked.site] = asked.site, self._link.register(key)
        return JSONResponse({"node": self.nodes[asked.site]})
