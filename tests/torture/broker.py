"""As much of an MQTT 3.1.1 and 5 broker as one device needs. It can mistreat messages."""

from paho.mqtt.client import topic_matches_sub

CONNECT, PUBLISH, SUBSCRIBE, UNSUBSCRIBE, PING, DISCONNECT = 1, 3, 8, 10, 12, 14


class Broker:
    def __init__(self, clock, rng, on_publish):
        self.clock = clock
        self.retained = {}
        self.session = None
        self._rng = rng
        self._on_publish = on_publish
        self.mend()

    def mend(self):
        self.reachable = True
        self.latency = 0.002
        self.bytes_per_second = 5e6
        #: The shares of messages that are lost, and that come again, late and so out of order.
        self.losing = self.repeating = 0.0

    def accept(self, wire):
        return _Session(self, wire)

    def loses(self):
        return self.losing and self._rng.random() < self.losing

    def publish(self, topic, payload, retain):
        if retain:
            self.retained[topic] = payload
        if self.session and self.session.wants(topic):
            self.forward(topic, payload, False)

    def forward(self, topic, payload, retained):
        def deliver():
            if self.session and self.session.wants(topic):
                self.session.deliver(topic, payload, retained)

        if not self.loses():
            deliver()
        if self.repeating and self._rng.random() < self.repeating:
            self.clock.later(self._rng.uniform(0, 4), deliver)

    def from_device(self, topic, payload, retain):
        self.publish(topic, payload, retain)
        self._on_publish(topic, payload)


class _Fields:
    def __init__(self, content):
        self.rest = content

    def take(self, count):
        if len(self.rest) < count:
            raise IndexError
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def sized(self):
        return self.take(int.from_bytes(self.take(2)))

    def counted(self):
        """What follows a length of seven bits to the byte."""
        length, shift, byte = 0, 0, 128
        while byte & 128:
            byte = self.take(1)[0]
            length, shift = length | (byte & 127) << shift, shift + 7
        return self.take(length)


class _Session:
    def __init__(self, broker, wire):
        self.wire = wire
        self._broker = broker
        self._unread = b""
        #: The QoS of each.
        self._filters = {}
        self._will = None
        self._alive = True
        #: MQTT 5 has an empty list of properties here and there.
        self._properties = b""

    def wants(self, topic):
        return any(_matches(pattern, topic) for pattern in self._filters)

    def deliver(self, topic, payload, retained):
        name = len(topic).to_bytes(2) + topic.encode()
        qos = max(qos for pattern, qos in self._filters.items() if _matches(pattern, topic))
        self._send(0x30 | qos << 1 | retained, name + b"\0\1" * qos + self._properties + payload)

    def end(self):
        if self._alive:
            self._alive = False
            self.wire.hang_up()
            if self._broker.session is self:
                self._broker.session = None
            if self._will:
                self._broker.from_device(*self._will)

    def receive(self, content):
        self._unread += content
        self._heard = self._broker.clock.now
        while self._alive and self._unread:
            fields = _Fields(self._unread)
            try:
                first, body = fields.take(1)[0], fields.counted()
            except IndexError:
                return
            self._unread = fields.rest
            self._handle(first >> 4, first & 15, _Fields(body))

    def _handle(self, kind, flags, fields):
        if kind == CONNECT:
            self._connect(fields)
        elif kind == PUBLISH:
            self._publish(flags, fields)
        elif kind in (SUBSCRIBE, UNSUBSCRIBE):
            self._subscribe(kind == SUBSCRIBE, fields)
        elif kind == PING:
            self._send(0xD0, b"")
        elif kind == DISCONNECT:
            self._will = None
            self.end()

    def _connect(self, fields):
        fields.sized()
        level, flags = fields.take(2)
        self._patience = 1.5 * int.from_bytes(fields.take(2))
        self._properties = b"\0" * (level == 5)
        self._skip_properties(fields)
        client_id = fields.sized()
        if flags & 4:
            self._skip_properties(fields)
            self._will = fields.sized().decode(), fields.sized(), bool(flags & 32)
        # The link also opens side connections under other ids, which only publish.
        if client_id == b"edgesight-porch":
            if self._broker.session:
                self._broker.session.end()
            self._broker.session = self
        self._send(0x20, b"\0\0" + self._properties)
        self._expire()

    def _expire(self):
        left = self._heard + self._patience - self._broker.clock.now
        if left <= 0:
            self.end()
        elif self._alive:
            self._broker.clock.later(left + 0.01, self._expire)

    def _publish(self, flags, fields):
        topic, number = fields.sized().decode(), fields.take(2 if flags & 6 else 0)
        self._skip_properties(fields)
        if not self._broker.loses():
            self._broker.from_device(topic, fields.rest, bool(flags & 1))
            if number and not self._broker.loses():
                self._send(0x40, number)

    def _subscribe(self, adding, fields):
        number = fields.take(2)
        self._skip_properties(fields)
        pattern = fields.sized().decode()
        if not adding:
            self._filters.pop(pattern, None)
            self._send(0xB0, number + self._properties * 2)
            return
        qos = self._filters[pattern] = min(fields.take(1)[0] & 3, 1)
        self._send(0x90, number + self._properties + bytes([qos]))
        for topic, payload in list(self._broker.retained.items()):
            if payload and _matches(pattern, topic):
                self._broker.forward(topic, payload, True)

    def _skip_properties(self, fields):
        if self._properties:
            fields.counted()

    def _send(self, first, body):
        header, length = bytearray([first]), len(body)
        while length > 127:
            header.append(length & 127 | 128)
            length >>= 7
        self.wire.answer(bytes(header) + bytes([length]) + body)


def _matches(pattern, topic):
    wild = "+" in pattern or "#" in pattern
    return topic_matches_sub(pattern, topic) if wild else pattern == topic
