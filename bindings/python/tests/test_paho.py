"""Real paho-mqtt clients, against a node's own broker and against Mosquitto with `sealmq bridge`."""

import queue
import socket
import subprocess
from pathlib import Path

import pytest
from conftest import PATIENCE, TOPIC, Site, free_port, numbers, wait_for
from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

import sealmq.paho


class Ward:
    """A site, and clients of the broker that its devices use."""

    def __init__(self, mosquitto: bool, protocol: int) -> None:
        self.protocol, self.clients, self.mosquitto = protocol, [], None
        self.port = free_port()
        self.site = Site("bridge", "-h", "127.0.0.1", "-p", str(self.port)) if mosquitto else Site()
        if mosquitto:
            config = f"listener {self.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
            # What Mosquitto drops from a full queue is repaired, but arrives out of order.
            Path("mosquitto.conf").write_text(config + "max_queued_messages 100000\n")
            self.mosquitto = subprocess.Popen(["mosquitto", "-c", "mosquitto.conf"])
            wait_for(self._listens)

    def client(self, identity: str, **options) -> Client:
        options.setdefault("callback_api_version", CallbackAPIVersion.VERSION2)
        self.clients.append(client := Client(protocol=self.protocol, **options))
        client.reconnect_delay_set(0.05, 0.2)
        if self.mosquitto:
            client.connect("127.0.0.1", self.port)
        else:
            sealmq.paho.connect(client, identity)
        client.loop_start()
        return client

    def close(self) -> None:
        for client in self.clients:
            client.disconnect()
            client.loop_stop()
        self.site.down()
        if self.mosquitto:
            self.mosquitto.terminate()
            self.mosquitto.wait()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(params=["own 5", "own 3.1.1", "mosquitto 5", "mosquitto 3.1.1"])
def ward(request):
    broker, version = request.param.split()
    ward = Ward(broker == "mosquitto", MQTTv5 if version == "5" else MQTTv311)
    try:
        ward.site.up()
        yield ward
    finally:
        ward.close()


own_broker = pytest.mark.parametrize("ward", ["own 5"], indirect=True)


def take(inbox: queue.Queue, count: int) -> list:
    return [inbox.get(timeout=PATIENCE) for _ in range(count)]


def test_readings_go_from_client_to_client_with_receipts_and_new_keys(ward):
    inbox, station = queue.Queue(), ward.client("station", manual_ack=True)
    with sealmq.paho.Reader(station, "station", ["ward1/#", TOPIC], inbox.put) as reader:
        reader.wait_until_subscribed()
        with sealmq.paho.Device(ward.client("bed4"), "bed4") as device:
            for payload in numbers(300):
                device.publish(TOPIC, payload)
            device.flush()
            assert (device.status().receipts, device.status().pending) == (300, 0)
            ward.site.run("rotate")
            device.publish(TOPIC, bytes(300_000))
        got = take(inbox, 301)
    assert [it.payload for it in got] == [*numbers(300), bytes(300_000)] and inbox.empty()
    assert got[-1].trusted_time and got[-1].source == "bed4"


def test_what_a_reader_missed_while_its_client_was_away_is_repaired(ward):
    inbox, notices, station = queue.Queue(), [], ward.client("station")
    reader = sealmq.paho.Reader(station, "station", TOPIC, inbox.put, on_notice=notices.append)
    with reader, sealmq.paho.Device(ward.client("bed4"), "bed4") as device:
        reader.wait_until_subscribed()
        device.publish(TOPIC, "0")
        assert take(inbox, 1)[0].payload == b"0"
        station.disconnect()
        station.loop_stop()
        device.publish(TOPIC, "1")
        device.publish(TOPIC, "2")
        device.flush()
        wait_for(lambda: notices)
        station.reconnect()
        station.loop_start()
        reader.wait_until_subscribed()
        device.publish(TOPIC, "3")
        assert sorted(it.payload for it in take(inbox, 3)) == [b"1", b"2", b"3"]
    assert [it.kind for it in notices][:2] == ["disconnected", "reconnected"]


@pytest.mark.parametrize("ward", ["own 3.1.1", "mosquitto 5"], indirect=True)
def test_only_the_gateways_receipt_clears_the_spool(ward):
    inbox = queue.Queue()
    with (
        sealmq.paho.Reader(ward.client("station"), "station", TOPIC, inbox.put) as reader,
        sealmq.paho.Device(ward.client("bed4"), "bed4") as device,
    ):
        reader.wait_until_subscribed()
        device.publish(TOPIC, "0")
        device.flush()
        ward.site.down()
        device.publish(TOPIC, "1")
        pytest.raises(sealmq.UndeliveredError, device.flush, 0.3)
        ward.site.up()
        device.flush(PATIENCE)
        reader.wait_until_subscribed()
        device.publish(TOPIC, "2")
        assert sorted(it.payload for it in take(inbox, 3)) == numbers(3)


@pytest.mark.filterwarnings("ignore:Callback API version 1")
@pytest.mark.parametrize("ward", ["mosquitto 3.1.1"], indirect=True)
def test_one_client_carries_both_ends_and_the_programs_own_traffic(ward):
    inbox, own, granted, seen = queue.Queue(), queue.Queue(), queue.Queue(), []
    spy = ward.client("")
    spy.on_message = lambda _client, _data, message: seen.append(message)
    spy.subscribe("ward1/#")
    client = ward.client("", callback_api_version=CallbackAPIVersion.VERSION1)
    client.on_message = lambda _client, _data, message: own.put(message.payload)
    client.on_subscribe = lambda _client, _data, mid, _qos: granted.put(mid)
    with (
        sealmq.paho.Reader(client, "station", "ward1/#", inbox.put) as reader,
        sealmq.paho.Device(client, "bed4") as device,
    ):
        pytest.raises(sealmq.BusyError, sealmq.paho.Device, client, "bed4")
        reader.wait_until_subscribed()
        assert [client.subscribe("lights")[1]] == take(granted, 1)
        device.publish(TOPIC, "saturation 97")
        client.publish("lights", "on")
        assert take(inbox, 1)[0].payload == b"saturation 97" and take(own, 1) == [b"on"]
    wait_for(lambda: len(seen) >= 2)
    assert own.empty() and granted.empty()
    assert not any(b"saturation" in message.payload for message in seen)


@own_broker
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_message_whose_callback_fails_is_not_committed(ward):
    def on_message(message):
        if message.payload == b"1":
            raise ZeroDivisionError

    reader = sealmq.paho.Reader(ward.client("station"), "station", TOPIC, on_message)
    reader.wait_until_subscribed()
    with sealmq.Device("bed4") as device:
        device.publish(TOPIC, "0")
        reader.wait(0.3)
        device.publish(TOPIC, "1")
        pytest.raises(ZeroDivisionError, reader.wait, PATIENCE)
        inbox = queue.Queue()
        with sealmq.paho.Reader(ward.client("station"), "station", TOPIC, inbox.put) as again:
            again.wait_until_subscribed()
            device.publish(TOPIC, "2")
            while inbox.get(timeout=PATIENCE).payload != b"1":
                pass


@own_broker
def test_a_forbidden_filter_is_raised(ward):
    reader = sealmq.paho.Reader(ward.client("station"), "station", "ward2/#", print)
    pytest.raises(sealmq.ForbiddenError, reader.wait_until_subscribed)


@own_broker
def test_a_sealers_envelopes_are_accepted_and_one_that_is_lost_is_a_gap(ward):
    sealer, client = sealmq.envelopes.Sealer("bed4", TOPIC), ward.client("bed4")
    with sealmq.Reader("station", TOPIC) as reader:
        first, _, third = [sealer.seal(it) for it in [b"0", b"1", bytes(1 << 20)]]
        client.publish(TOPIC, first)
        client.publish(TOPIC, third)
        events = reader.events()
        first, gap, third = next(events), next(events), next(events)
    assert (first.payload, third.payload, first.live) == (b"0", bytes(1 << 20), False)
    assert (gap.kind, gap.missing, gap.stream) == ("gap", range(1, 2), first.origin.stream)
    pytest.raises(sealmq.ForbiddenError, sealmq.envelopes.Sealer, "bed4", "ward1/bed5/spo2")
