"""Starts the worker process."""

import gc

if __name__ == "__main__":
    # torch and transformers make a million lasting objects, which collections would walk in vain.
    gc.disable()
    from castwell.models.engine.worker import main

    gc.freeze()
    gc.enable()
    main()
