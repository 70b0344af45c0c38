"""NVIDIA FLARE's own server runner, task queue and controllers, with sites that call them in this process.

FLARE's simulator is not used: its clients look up their own address by aiming a socket at another host.
"""

import threading
import time
from unittest.mock import MagicMock

from nvflare.apis.client import Client
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext, FLContextManager
from nvflare.apis.impl.wf_comm_server import WFCommServer
from nvflare.apis.shareable import ReservedHeaderKey
from nvflare.apis.utils.event import fire_event_to_components
from nvflare.fuel.utils.class_utils import instantiate_class
from nvflare.private.fed.server.server_engine import ServerEngine
from nvflare.private.fed.server.server_json_config import WorkFlow
from nvflare.private.fed.server.server_runner import ServerRunner, ServerRunnerConfig


def run_job(controller, sites, **components):
    """Run a job to its end. `sites` has, by name, a function from a task's message to the reply."""
    clients = {name: Client(name, f"token-{name}") for name in sites}
    communicator = WFCommServer(task_check_period=0.005)
    controller.set_communicator(communicator)
    handlers = [controller, communicator, *(c for c in components.values() if isinstance(c, FLComponent))]

    engine = MagicMock(spec=ServerEngine)  # In a deployment, it holds the network.
    engine.new_context = FLContextManager(engine, "server", "job", {}, {}).new_context
    engine.get_component = (components | {"train": controller}).get
    engine.build_component = lambda config: instantiate_class(config["path"], config["args"])
    engine.get_clients = lambda: list(clients.values())
    engine.get_participating_clients = lambda: clients
    engine.fire_event = lambda event, context: fire_event_to_components(event, handlers, context)
    runner = ServerRunner(ServerRunnerConfig(60, 0, [WorkFlow("train", controller)], {}, {}), "job", engine)
    handlers.append(runner)

    def request_from(name):
        peer, context = FLContext(), engine.new_context()
        peer.set_prop(ReservedKey.IDENTITY_NAME, name, private=False, sticky=False)
        peer.set_prop(ReservedKey.RUN_NUM, "job", private=False, sticky=False)
        context.set_peer_context(peer)
        return context

    server = threading.Thread(target=runner.run, daemon=True)
    server.start()
    deadline = time.monotonic() + 120
    try:
        while server.is_alive():
            assert time.monotonic() < deadline, "the job does not end"
            for name, client in clients.items():
                with request_from(name) as context:
                    task, task_id, message = runner.process_task_request(client, context)
                if task_id:
                    reply = sites[name](message)
                    reply.set_cookie_jar(message.get_header(ReservedHeaderKey.COOKIE_JAR))
                    with request_from(name) as context:
                        runner.process_submission(client, task, task_id, reply, context)
            server.join(0.005)
    finally:
        runner.abort_signal.trigger(True)
