"""The process that parses files for a DocumentPool, under the kernel's limits."""

import resource
import signal
import sys
from contextlib import suppress

import msgspec

from castwell.app.documents import document as limits
from castwell.app.documents.document import Document, DocumentError, Job
from castwell.app.documents.parsing import parse
from castwell.grammars.processes import connect_to_parent
from castwell.models.protocol import FRAME_LENGTH, frame


def main() -> None:
    parent = connect_to_parent()
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(ValueError):  # the ceiling is lower
        resource.setrlimit(resource.RLIMIT_DATA, (limits.MEMORY_BYTES, ceiling))
    incoming = parent.makefile("rb")
    while head := incoming.read(FRAME_LENGTH.size):
        (length,) = FRAME_LENGTH.unpack(head)
        parent.sendall(frame(_outcome(msgspec.msgpack.decode(incoming.read(length), type=Job))))


def _outcome(job: Job) -> Document | str:
    signal.setitimer(signal.ITIMER_PROF, job.seconds)  # unhandled, so it ends native code too
    try:
        return parse(job.content, job.media_type, job.encoding, job.with_scans)
    except DocumentError as error:
        return str(error)
    except MemoryError:
        sys.exit(1)
    except Exception as error:  # a parser's complaint about some odd input
        return f"is damaged ({type(error).__name__}: {str(error)[:200]})"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
