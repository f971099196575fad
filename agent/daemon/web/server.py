"""Runs the web page beside the daemon. Its faults are problems in `state`, never fatal."""

import asyncio
import logging
import os

from agent.config.web import WebSettings
from agent.daemon.device import RunningDevice
from agent.daemon.web.access import read_token, refusal
from agent.daemon.web.http import HttpServer, Request, Response
from agent.daemon.web.site import Site
from agent.support.backoff import Backoff
from agent.support.errors import EdgesightError, Failure, one_line

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0
SUBJECT = "web"


async def _start(settings: WebSettings, site: Site) -> HttpServer:
    token = read_token(settings)

    async def respond(request: Request) -> Response:
        return await refusal(request, token) or await site.respond(request)

    host = f"[{settings.address}]" if ":" in settings.address else settings.address
    server = HttpServer(respond)
    try:
        await server.listen(settings.address, settings.port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else one_line(error)
        raise Failure(
            f"cannot listen on {host}:{settings.port}: {cause}; check web.host and web.port"
        ) from None
    log.info("the page is at http://%s:%d/", host, settings.port)
    return server


async def run_web(device: RunningDevice) -> None:
    """Serve until cancelled."""
    chosen = device.settings.web
    settings = chosen if isinstance(chosen, WebSettings) else WebSettings()
    site, backoff = Site(device), Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS)
    server = None
    device.on_observed.append(site.observe)
    try:
        # The port may come free, and the address may appear only once the network is up.
        while not server:
            try:
                server = await _start(settings, site)
            except EdgesightError as error:
                device.problems.set(SUBJECT, str(error))
                await asyncio.sleep(backoff.next())
        device.problems.set(SUBJECT, None)
        await asyncio.Future()
    finally:
        device.on_observed.remove(site.observe)
        device.problems.set(SUBJECT, None)
        if server:
            server.close()
