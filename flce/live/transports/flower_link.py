"""Flower's SuperLink, in this process and in memory.

Of its three APIs only the Fleet API, which sites use, is built. The Control and Runtime APIs, through which
anyone who reaches them can run code, exist on no port: flce puts its messages straight into the link's state.
"""

import logging
from typing import cast

from fastapi import FastAPI
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.error import http_error_translator
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import NoObjectInStoreError, ObjectStoreFactory
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware

from flce.live.transports.flower_envelope import request_to, unwrap


class SuperLink:
    def __init__(self) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory())
        self._state = state = cast(InMemoryLinkState, factory.state())
        self._run = state.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP
        )
        (task,) = state.task_store
        state.claim_task(task)
        state.activate_task(task)
        state.task_token_store.clear()  # Without a token to expire, the run needs no heartbeat.
        layers = [
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(ProtobufTranslationMiddleware),
            Middleware(NodeAuthMiddleware),
        ]
        self.app = FastAPI(openapi_url=None, middleware=layers)
        self.app.state.linkstate_factory, self.app.state.enable_supernode_auth = factory, True
        self.app.include_router(router)

    def register(self, public_key: bytes) -> int:
        """Return the node that a key stands for."""
        known = self._state.get_node_id_by_public_key(public_key)
        return known or self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key, 0)

    def online(self) -> set[int]:
        return {node.node_id for node in self._state.get_node_info(statuses=[NodeStatus.ONLINE])}

    def post(self, node: int, payload: bytes, seconds: float) -> str:
        """Leave a message for a node, and return its id."""
        state, message = self._state, request_to(node, self._run, payload, seconds)
        with no_object_id_recompute():
            tree, parts = get_object_tree(message), get_all_nested_objects(message)
            for part in state.object_store.preregister(self._run, tree):
                state.object_store.put(part, parts[part].deflate())
        state.store_message_ins(remove_content_from_message(message))  # Only now can the node see it.
        return message.metadata.message_id

    def reply(self, message_id: str) -> bytes | None:
        """Return the reply to a message, once all its parts have come. It is empty if they make no sense."""
        store = self._state.object_store
        try:
            reply_id = self._state.message_ins_id_to_message_res_id[message_id]
            ids = [part.object_id for part in iterate_object_tree(store.get_object_tree(reply_id))]
        except (KeyError, NoObjectInStoreError):
            return None
        parts = {part: store.get(part) or b"" for part in ids}
        try:
            return (
                unwrap(cast(Message, inflate_object_from_contents(reply_id, parts)))
                if all(parts.values())
                else None
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            return b""

    def withdraw(self, message_id: str) -> None:
        self._state.delete_messages({message_id})

    def forget_all(self) -> None:
        self._state.cleanup_run(self._run)
