"""The training process. It ends when its parent does."""

import gc
import sys
from multiprocessing.connection import Connection

from castwell.grammars.processes import connect_to_parent, receive
from castwell.models.errors import StartError
from castwell.models.training.protocol import Failure, Finished


def main() -> None:
    parent = Connection(connect_to_parent().detach())
    job = receive(parent)
    # torch and transformers make a million lasting objects, which collections would walk in vain.
    gc.disable()
    import torch
    from transformers.utils.logging import disable_progress_bar

    from castwell.models.training.trainer import train

    gc.freeze()
    gc.enable()
    if not sys.stderr.isatty():
        disable_progress_bar()
    try:
        train(job, parent.send)
    except (StartError, OSError, torch.OutOfMemoryError) as error:
        parent.send(Failure(str(error)))
    else:
        parent.send(Finished())


if __name__ == "__main__":
    main()
