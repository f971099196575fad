"""What all network cameras share: whom to trust, and why a connection failed."""

import socket
import ssl

from agent.support.errors import InputError, one_line


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """A camera's own certificate seldom names its address, so with `ca_file` any name will do."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise InputError(f"ca: expected a PEM certificate in {ca_file}, found none") from None
    except OSError as error:
        raise InputError(f"ca: {ca_file}: {error.strerror}") from None
    if ca_file:
        context.check_hostname = False
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def network_cause(error: BaseException) -> str:
    """Why a connection failed, and what to check."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}); "
            "save the camera's certificate in a file, and name that in the camera's setting `ca`"
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); check the scheme and port"
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the name does not resolve; check it, or use the camera's IP address"
    if isinstance(error, ConnectionRefusedError):
        return "connection refused; check the port, and that the camera's stream is turned on"
    if isinstance(error, TimeoutError):
        return "timed out with no answer; check the address, and the camera's power and network"
    return one_line(error, 200)
