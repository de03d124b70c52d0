"""What a group's requests share, and how tenants share the step loop."""

import socket
import subprocess
import sys
import time

import msgspec
import pytest

from castwell.grammars.constraint import Constraint
from castwell.grammars.vocabulary import Vocabulary
from castwell.models.chat.prompt import ChatPrompt, TextPrompt
from castwell.models.engine import host_time, worker
from castwell.models.engine.allowance import Allowance
from castwell.models.engine.cache_manager import CacheManager
from castwell.models.engine.fairness import FairShare
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Sequence
from castwell.models.engine.time_limit import TimeLimit, TimeLimitExceeded
from castwell.models.errors import RequestError
from castwell.models.packing import Packer, Unpacker
from castwell.models.protocol import Close, Command, Failed, Generate, Sampling, Submit, frame
from castwell.models.runners.portable import PortableRunner
from castwell.models.runners.protocol import CacheSize
from castwell.models.sampling.noise import compile_noise
from tests.models.synthetic import byte_level_tokenizer, compiler_for, step_loop_with, texts_from
from tests.models.tiny import tiny_model


def test_copies_send_and_hold_what_they_share_once():
    prompt = ChatPrompt(document="x" * 9999, template_options={"x": 2**64})
    first = Generate(prompt, Constraint("regex", "a" * 99_999), Sampling(logit_bias={7: 1.0}))
    requests = [msgspec.structs.replace(first, sample=number) for number in range(32)]
    packer = Packer("group", tenant=0, adapter=0)
    unpacker = Unpacker()
    frames = [msgspec.msgpack.encode(packer.pack(str(each.sample), each)) for each in requests]
    assert sum(map(len, frames[1:])) < 20_000
    unpacked = [unpacker.unpack(msgspec.msgpack.decode(frame, type=Submit)) for frame in frames]
    assert unpacked == requests
    assert len({id(request.constraint) for request in unpacked}) == 1


def test_a_value_that_failed_to_go_with_one_request_goes_with_the_next():
    request = Generate(TextPrompt("shared"))
    packer = Packer("group", tenant=0, adapter=0)
    with pytest.raises(TypeError):
        packer.pack("0", msgspec.structs.replace(request, stop=(object(),)))
    assert Unpacker().unpack(packer.pack("1", request)) == request


@pytest.mark.parametrize(("quick_seconds", "steps"), [(0.1, 3), (0.02, 13)])
def test_a_tenant_sits_out_in_proportion_to_its_slow_step(quick_seconds, steps):
    share = FairShare(slice_seconds=0.1)
    share.charge(0, 0.35)
    for _ in range(steps):
        assert share.begin_step({0, 1}) == {0}
        share.charge(1, quick_seconds)
    assert share.begin_step({0, 1}) == set()


def test_a_stream_of_new_tenants_does_not_keep_a_slow_one_out():
    share = FairShare(slice_seconds=0.1)
    share.charge(0, 0.35)
    resting = []
    for newcomer in range(1, 5):
        resting.append(share.begin_step({0, newcomer}))
        share.charge(newcomer, 0.1)
    assert resting == [{0}, {0}, {0}, set()]


def test_tenants_within_their_slices_share_every_step():
    share = FairShare(slice_seconds=0.1)
    for _ in range(50):
        assert share.begin_step({0, 1}) == set()
        share.charge(0, 0.09)
        share.charge(1, 0.001)


def test_a_tenant_alone_never_waits_and_builds_up_no_debt():
    share = FairShare(slice_seconds=0.1)
    for _ in range(50):
        share.charge(0, 5.0)
        assert share.begin_step({0}) == set()
    assert share.begin_step({0, 1}) == set()


def test_long_sequences_take_turns_and_leave_other_tenants_their_place():
    scheduler = Scheduler(
        CacheManager(CacheSize(99)), max_running=9, prefill_rows=128, attended_tokens=200
    )
    long = [Sequence([1] * 100, computed=99, pages=[0, 1], last_served=step) for step in (3, 1, 2)]
    other = Sequence([1], tenant=1, pages=[2], last_served=9)
    scheduler.running += [*long, other]
    assert scheduler.schedule() == {long[1]: 1, long[2]: 1, other: 1}
    assert scheduler.schedule(resting={0}) == {other: 1}


def test_a_reply_holds_only_so_many_logprobs():
    allowance = Allowance()
    allowance.spend_logprobs(500_000)
    with pytest.raises(RequestError, match="500,000 log-probabilities"):
        allowance.spend_logprobs(1)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(999))


def test_the_time_limit_stops_only_the_call_that_passes_it():
    limit = TimeLimit()
    with pytest.raises(TimeLimitExceeded):
        limit.call(0.05, lambda: spin(30))
    assert limit.call(0.05, lambda: time.sleep(0.1) or 7) == 7
    spin(0.1)


@pytest.fixture
def make_step_loop():
    compile_noise()  # or the first step is charged for that
    vocabulary = Vocabulary(byte_level_tokenizer(290).to_str(), 300, [2])
    compiled = compiler_for(vocabulary)(Constraint("regex", "[0-9]{12}"))
    runner = PortableRunner(tiny_model("llama"), [])
    runner.allocate(CacheSize.of_each(8))
    requests = [([3 + row] * 9, compiled, Sampling(seed=row), 30) for row in range(4)]
    return lambda: step_loop_with(runner, 8, vocabulary, requests)


def slow_down(generation, seconds):
    ranked = generation.sampler.ranked
    generation.sampler.ranked = lambda *arguments: spin(seconds) or ranked(*arguments)


@pytest.mark.model
def test_a_token_that_takes_too_long_fails_only_its_own_request(make_step_loop):
    step_loop = make_step_loop()
    slow_down(step_loop._generations["1"], 60)
    (failed,) = step_loop.step()
    assert (failed.id, failed.code) == ("1", "constraint_too_complex")
    assert len(texts_from(step_loop)) == 3


@pytest.mark.model
def test_copies_share_one_allowance(make_step_loop):
    step_loop, allowance = make_step_loop(), Allowance()
    for generation in step_loop._generations.values():
        generation.allowance = allowance
        slow_down(generation, 0.1)  # 1.2 seconds for each answer, of the 3 that they have together
    events = []
    while not step_loop.is_idle:
        events += step_loop.step()
    assert [type(event) for event in events] == [Failed] * 4


@pytest.mark.model
def test_sequences_that_a_slow_step_puts_off_give_the_same_texts(make_step_loop, monkeypatch):
    expected = texts_from(make_step_loop())
    monkeypatch.setattr(host_time, "_SECONDS_PER_TENANT", 0)
    step_loop = make_step_loop()
    generations = list(step_loop._generations.values())
    for generation in generations:
        slow_down(generation, 0.02)
    for _ in range(4):
        step_loop.step()
    assert 0 < min(len(each.guide.output.tokens) for each in generations) < 4
    assert texts_from(step_loop) == expected


@pytest.mark.model
def test_a_worker_that_loses_a_thread_ends():
    code = (
        "import threading, time; from castwell.models.engine import worker; "
        "threading.excepthook = worker._end_process; "
        "threading.Thread(target=lambda: 1 / 0).start(); time.sleep(200)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert (result.returncode, "a thread of the worker failed" in result.stderr) == (1, True)


@pytest.mark.parametrize("kept_bytes", [0, 2, 6])
def test_a_worker_drops_a_frame_that_its_parent_did_not_finish(kept_bytes):
    message = Close("group", ["request"])
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(frame(message) + frame(message)[:kept_bytes])
        ours.close()
        assert list(worker._Parent(theirs).frames(Command)) == [message]
