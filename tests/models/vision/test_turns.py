import threading

from castwell.models.vision.turns import Turns


def test_a_step_does_not_wait_for_the_end_of_a_long_layer():
    turns = Turns()
    stepped = threading.Event()

    def step():
        with turns.for_a_step():
            stepped.set()

    with turns.for_encoding():
        threading.Thread(target=step).start()
        assert stepped.wait(30)


def test_encoding_waits_for_a_step():
    turns = Turns()
    encoded = threading.Event()

    def encode():
        with turns.for_encoding():
            turns.let_a_step_run()
            encoded.set()

    with turns.for_a_step():
        threading.Thread(target=encode).start()
        assert not encoded.wait(0.05)
    assert encoded.wait(30)
