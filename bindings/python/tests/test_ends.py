"""`Device` and `Reader`."""

import array
import logging
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PATIENCE, TOPIC, numbers, payloads, send, wait_for

import sealmq


def test_a_message_comes_with_its_origin_and_times(site):
    with sealmq.Reader("station", "ward1/#") as reader:
        before = time.time()
        with sealmq.Device("bed4") as device:
            origin = device.publish(TOPIC, b"secret 97", retain=True)
        message = next(reader)
    assert (message.payload, message.topic) == (b"secret 97", TOPIC)
    assert (message.source, message.gateway) == ("bed4", "authority")
    assert {message.origin} == {origin} and origin.sequence == 0
    assert before - 2 < message.device_time < time.time() + 2
    assert before < message.gateway_time < time.time()
    assert message.trusted_time and message.live and message.retain
    assert not (message.late or message.attested or message.urgent)
    assert "secret" not in repr(message)


def test_any_bytes_text_or_buffer_is_a_payload(site):
    largest = bytes(sealmq.MAX_PAYLOAD)
    sent = [
        b"",
        "36,8 °C",
        bytearray(b"a"),
        memoryview(b"abcd")[::2],
        array.array("B", [7]),
        largest,
    ]
    with sealmq.Reader("station", [TOPIC]) as reader, sealmq.Device("bed4") as device:
        for payload in sent:
            device.publish(TOPIC, payload)
        assert payloads(reader, 6) == [b"", "36,8 °C".encode(), b"a", b"ac", b"\7", largest]
        device.publish(TOPIC, b"once", qos=0)
        assert payloads(reader, 1) == [b"once"]
        assert reader.recv(0.01) is None


def test_the_block_ends_with_every_receipt_and_the_reader_resumes(site):
    sealmq.Reader("station", TOPIC).close()
    send(*numbers(3000))
    site.node.kill()
    site.down()
    site.up()
    with sealmq.Reader("station", TOPIC) as reader:
        assert payloads(reader, 1000) == numbers(1000)
    with pytest.raises(ZeroDivisionError), sealmq.Reader("station", TOPIC) as reader:
        assert payloads(reader, 1) == [b"1000"]
        raise ZeroDivisionError
    with sealmq.Reader("station", TOPIC) as reader:
        assert payloads(reader, 2000) == numbers(1000, 3000)


def test_readings_wait_in_the_spool_while_the_node_is_down(site):
    notices = []
    with sealmq.Reader("station", TOPIC, on_notice=notices.append) as reader:
        send(b"0")
        assert payloads(reader, 1) == [b"0"]
        site.down()
        device = sealmq.Device("bed4", timeout=0.1, spool_limit=150)
        with pytest.raises(sealmq.UndeliveredError, match="safe in the spool") as raised, device:
            device.publish_all([(TOPIC, b"1"), (TOPIC, b"2")])
            with pytest.raises(sealmq.SpoolFullError):
                device.publish(TOPIC, b"3")
            with pytest.raises(sealmq.UnreachableError):
                device.publish(TOPIC, b"3", qos=0)
            assert (device.status().connected, device.status().pending) == (False, 2)
        assert pickle.loads(pickle.dumps(raised.value)).pending == 2
        site.up()
        sealmq.Device("bed4").close()
        assert payloads(reader, 2) == [b"1", b"2"]
        wait_for(lambda: reader.recv(0.01) or "reconnected" in [it.kind for it in notices])
    assert [it.kind for it in notices if "connected" in it.kind] == ["disconnected", "reconnected"]


def test_each_mistake_has_its_own_exception_and_a_hint(site):
    with sealmq.Device("bed4") as device, sealmq.Reader("station", TOPIC) as reader:
        mistakes = [
            (sealmq.IdentityError, lambda: sealmq.Device("nowhere")),
            (sealmq.IdentityError, lambda: sealmq.Device("station")),
            (sealmq.IdentityError, lambda: sealmq.Reader("bed4", TOPIC)),
            (sealmq.ForbiddenError, lambda: device.publish("ward1/bed5/spo2", b"")),
            (sealmq.ForbiddenError, lambda: sealmq.Reader("station", "ward2/#")),
            (sealmq.TooLargeError, lambda: device.publish(TOPIC, bytes(sealmq.MAX_PAYLOAD + 1))),
            (sealmq.BusyError, lambda: sealmq.Reader("station", TOPIC)),
            (sealmq.TopicError, lambda: sealmq.Reader("station", TOPIC, share=(3, 2))),
            (TypeError, lambda: device.publish(TOPIC, 97)),
        ]
        for kind, mistake in mistakes:
            with pytest.raises(kind, match="\nhint: "):
                mistake()
        pytest.raises(sealmq.TopicError, device.publish, "ward1/bed4/#", b"")
        pytest.raises(sealmq.TopicError, sealmq.Reader, "station", [])
        pytest.raises(ValueError, device.publish, TOPIC, b"", qos=3)
        for timeout in [-1, float("nan")]:
            pytest.raises(ValueError, device.flush, timeout)
            pytest.raises(ValueError, reader.recv, timeout)
        device.flush(float("inf"))
        sealmq.Reader("station", TOPIC, name="second").close()
    assert device.closed and reader.closed
    pytest.raises(sealmq.ClosedError, device.publish, TOPIC, b"")
    pytest.raises(sealmq.ClosedError, reader.recv)


def test_a_revoked_device_and_a_lost_node_are_told_apart(site):
    site.enrol()
    site.run("revoke bed4")
    with pytest.raises(sealmq.NotAcceptedError):
        send(b"97")
    site.down()
    pytest.raises(sealmq.UnreachableError, sealmq.Reader, "station", TOPIC, timeout=0.2)


def test_a_gap_is_logged_unless_the_program_takes_it(site, caplog):
    with (
        sealmq.Device("bed4") as device,
        caplog.at_level(logging.WARNING, "sealmq"),
    ):
        device.publish(TOPIC, b"missed")
        device.publish(TOPIC, b"kept", retain=True)
        device.flush()
        with sealmq.Reader("station", TOPIC, resume=False, qos=0) as reader:
            assert payloads(reader, 1) == [b"kept"]
        assert caplog.messages == [f"joined bed4 on {TOPIC} after its first 1 messages"]
        with sealmq.Reader("station", TOPIC, resume=False, qos=0) as reader:
            notice = next(reader.events())
    assert (notice.kind, notice.source, notice.topic) == ("joined", "bed4", TOPIC)
    assert notice.missing == range(1) and len(caplog.messages) == 1


def test_a_device_that_is_killed_goes_silent(site, python):
    with sealmq.Reader("station", TOPIC) as reader:
        device = python("device = sealmq.Device('bed4'); device.publish(TOPIC, '97'); input()")
        assert payloads(reader, 1) == [b"97"]
        notices = []
        reader.on_notice = notices.append
        # Long enough for its first heartbeat, which promises the next.
        assert reader.recv(7) is None
        device.kill()
        wait_for(lambda: reader.recv(0.1) or notices)
    assert [(it.kind, it.source, it.topic) for it in notices] == [("silent", "bed4", TOPIC)]


def test_threads_share_a_device_and_one_may_close_anothers_reader(site):
    def publish(thread):
        for number in range(200):
            device.publish(f"ward1/bed4/{thread}", str(number))

    def read():
        for message in reader:
            got.setdefault(message.topic, []).append(message.payload)

    got = {}
    with ThreadPoolExecutor(5) as pool, sealmq.Reader("station", "ward1/#") as reader:
        reading = pool.submit(read)
        with sealmq.Device("bed4") as device:
            list(pool.map(publish, range(4)))
        wait_for(lambda: sum(map(len, list(got.values()))) == 800)
        reader.close()
        reading.result(PATIENCE)
    assert list(got.values()) == [numbers(200)] * 4


def test_closing_does_not_commit_what_another_thread_holds(site):
    with ThreadPoolExecutor(1) as pool, sealmq.Reader("station", TOPIC) as reader:
        send(b"97")
        assert pool.submit(payloads, reader, 1).result() == [b"97"]
    with sealmq.Reader("station", TOPIC) as reader:
        assert payloads(reader, 1) == [b"97"]


def test_a_notice_handlers_own_error_does_not_end_the_loop_quietly(site):
    (device := sealmq.Device("bed4")).close()
    with sealmq.Reader("station", TOPIC, on_notice=lambda _: device.publish(TOPIC, "")) as reader:
        site.down()
        pytest.raises(sealmq.ClosedError, list, reader)
