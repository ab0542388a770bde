"""Jobs that run together. The engine is held at a gate while they are submitted, so no test depends on timing."""

import threading
from contextlib import contextmanager

import pytest

from byheart.errors import BusyError, ModelError
from tests.rig import PAGE, prose

both_ways = pytest.mark.parametrize("snapshots", [False, True])


@contextmanager
def held(rig, then=lambda steps: None):
    """No step runs until the block ends. After that `then` sees each batch before it runs."""
    gate = threading.Event()
    rig.before_run = lambda steps: gate.wait(60) and then(steps)
    try:
        yield lambda prompt, **options: rig.runner.submit(rig.request(prompt, **options))
    finally:
        gate.set()


def answer(job):
    return list(job)[-1]


@both_ways
def test_concurrent_answers_equal_lone_ones(start, snapshots):
    rig, lone, sizes = (
        start(snapshots=snapshots, pages="exact"),
        start(empty=True, snapshots=snapshots, pages="exact"),
        [],
    )
    prompts = [prose(number, 20 + 23 * number) for number in range(20)]
    with held(rig, lambda steps: sizes.append(len(steps))) as submit:
        jobs = [submit(prompt, max_tokens=8) for prompt in prompts]
    assert [answer(job).text for job in jobs] == [lone.ask(prompt, max_tokens=8).answer.text for prompt in prompts]
    assert (max(sizes) == 1) == snapshots


@both_ways
def test_a_common_prefix_is_read_once(start, snapshots):
    rig = start(snapshots=snapshots)
    rig.waits_for_writes = False
    with held(rig) as submit:
        jobs = [submit(f"Question {number}?", file=prose(0, 1200)) for number in range(5)]
    usages = [answer(job).usage for job in jobs]
    assert sum(usage.prompt_tokens - usage.cached_tokens for usage in usages) == rig.computed
    assert rig.computed < usages[0].prompt_tokens + 4 * PAGE


def test_a_stream_flows_and_a_question_is_answered_during_a_long_read(rig):
    batches = []
    with held(rig, batches.append) as submit:
        jobs = [submit("Go.", max_tokens=60), submit(prose(0, 1800), max_tokens=1), submit("Why?", max_tokens=1)]
    assert [answer(job).finish_reason for job in jobs] == ["length"] * 3
    reading = [steps for steps in batches[1:] if not all(step.decoding for step in steps)]
    assert len(reading) > 20
    assert all(len(steps) == 2 and max(len(step.tokens) for step in steps) <= PAGE for steps in reading)
    assert any(step.logits and not step.decoding for steps in reading[:3] for step in steps)


@both_ways
@pytest.mark.parametrize("when", ["reading", "decoding"])
def test_cancelling_stops_one_job_and_keeps_what_it_read(start, snapshots, when):
    rig, text = start(snapshots=snapshots), prose(0, 1500)

    def cancel(steps):
        if rig.computed > 300 if when == "reading" else len(rig.logits) > 12:
            job.cancel()

    with held(rig, cancel) as submit:
        job, other = submit(text, max_tokens=400), submit("Why?")
    cancelled = answer(job)
    assert cancelled.finish_reason == "cancelled" and cancelled.usage.completion_tokens < 20
    blank = start(empty=True, snapshots=snapshots)
    assert answer(other).text == blank.ask("Why?").answer.text
    retry = rig.ask(text)
    assert retry.cached_tokens >= cancelled.trace["tokens_read"] - PAGE > 200
    assert (cancelled.trace["tokens_read"] < 1000) == (when == "reading")
    assert retry.answer.text == blank.ask(text).answer.text


@both_ways
def test_a_job_cancelled_in_the_queue_ends_at_once_and_touches_nothing(start, snapshots):
    rig = start(snapshots=snapshots)
    with held(rig) as submit:
        jobs = [submit(prose(0, 300), max_tokens=30) for _ in range(rig.runner.engine.sequences)]
        queued = submit(prose(1, 300))
        queued.cancel()
    ended = answer(queued)
    assert (ended.finish_reason, ended.trace["tokens_read"]) == ("cancelled", 0)
    assert answer(jobs[0]).text == start(empty=True, snapshots=snapshots).ask(prose(0, 300), max_tokens=30).answer.text


def test_a_full_queue_refuses_until_it_has_drained(start):
    rig = start(queue_limit=2)
    with held(rig) as submit:
        jobs = [submit("Why?") for _ in range(rig.runner.engine.sequences + 2)]
        with pytest.raises(BusyError):
            submit("Why?")
    assert {answer(job).text for job in jobs} == {rig.ask("Why?").answer.text}


@both_ways
def test_an_engine_error_fails_its_job_and_not_the_next(start, snapshots):
    rig = start(snapshots=snapshots)
    expected = rig.ask(prose(0, 300))
    with held(rig, lambda steps: steps[0].decoding and 1 / 0) as submit:
        job = submit(prose(0, 300) + prose(1, 300))
    with pytest.raises(ZeroDivisionError):
        answer(job)
    rig.before_run = lambda _: None
    assert rig.ask(prose(0, 300)).answer.text == expected.answer.text


def test_a_failing_listener_costs_only_its_own_job(rig):
    with held(rig) as submit:
        rig.runner.submit(rig.request("Why?"), lambda _: 1 / 0)
        job = submit("How?")
    assert answer(job).finish_reason == "length"


@both_ways
def test_closing_ends_every_job_and_stores_what_was_read(start, snapshots):
    rig, reading = start(snapshots=snapshots), threading.Event()

    def wait_for_closing(_):
        reading.set()
        while not rig.runner.scheduler._closed:
            closer.join(0.001)

    closer = threading.Thread(target=lambda: reading.wait(60) and rig.close())
    closer.start()
    with held(rig, wait_for_closing) as submit:
        jobs = [submit(prose(number, 900)) for number in range(20)]
    assert {answer(job).finish_reason for job in jobs} == {"cancelled"}
    closer.join()
    with pytest.raises(ModelError, match="closed"):
        rig.runner.scheduler.submit(jobs[0])
    assert start(snapshots=snapshots).ask(prose(0, 900)).cached_tokens == 256


def test_an_idle_model_keeps_no_thread(rig):
    threads = set()
    rig.before_run = lambda _: threads.add(threading.current_thread())
    rig.ask("Why?")
    [thread] = threads
    thread.join(60)
    assert not thread.is_alive()
    assert rig.ask("How?").completion_tokens == 4
