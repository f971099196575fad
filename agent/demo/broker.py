"""An MQTT broker on loopback, as a process: python -m agent.demo.broker PORT"""

import asyncio
import logging
import sys

from amqtt.broker import Broker

from agent.support.child import die_with_parent


async def _serve(port: int) -> None:
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    die_with_parent()
    # amqtt logs a traceback for each client that leaves abruptly.
    logging.disable(logging.CRITICAL)
    asyncio.run(_serve(int(sys.argv[1])))
