"""Virtual time, and an asyncio loop that runs on it without threads or system calls."""

import asyncio
import heapq
import itertools
import math
import selectors

#: What one turn of the loop costs, so that time passes for code that never sleeps.
TURN_SECONDS = 1e-4
MAX_TURNS = 500_000


class Clock:
    """The time, and what everything outside the device will do when."""

    def __init__(self):
        self.now = 1000.0
        self._events = []
        self._order = itertools.count()

    def later(self, seconds, call, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), call, arguments))

    def advance(self, until):
        """Go to the next event and run it, or to `until` if that comes first."""
        if self._events and self._events[0][0] <= until:
            due, _, call, arguments = heapq.heappop(self._events)
            self.now = max(self.now, due)
            call(*arguments)
            return True
        self.now = max(self.now, until)
        return False


class _Selector(selectors.BaseSelector):
    """Sleeping moves the clock. Timers fire up to `slack` late, as on a busy board."""

    def __init__(self, clock, slack):
        self.sockets = {}
        self.woken = False
        self.pause_at = math.inf
        self.pause = None
        self._clock = clock
        self._slack = slack
        self._keys = {}
        self._turns = 0

    def register(self, descriptor, events, data=None):
        self._keys[descriptor] = selectors.SelectorKey(descriptor, descriptor, events, data)
        return self._keys[descriptor]

    def unregister(self, descriptor):
        return self._keys.pop(descriptor)

    def get_map(self):
        return self._keys

    def select(self, timeout=None):
        clock = self._clock
        self._turns += 1
        assert self._turns < MAX_TURNS, "the loop spins"
        if self.pause_at is None:
            self.pause()
            return []
        clock.now += TURN_SECONDS
        alarm = math.inf if timeout is None else clock.now + timeout
        if timeout:
            alarm = math.ceil(alarm / self._slack) * self._slack
        self.woken = False
        while not (ready := self._ready()) and not self.woken:
            if not clock.advance(min(alarm, self.pause_at)):
                break
        if clock.now >= self.pause_at:
            self.pause()
        return ready

    def _ready(self):
        return [
            (key, events)
            for descriptor, socket in self.sockets.items()
            # A closed wire's number may have gone to a real socket.
            if socket.fileno() == descriptor
            if (key := self._keys.get(descriptor)) and (events := key.events & socket.events())
        ]


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock, rng, slack):
        self.selector = _Selector(clock, slack)
        super().__init__(self.selector)
        self.selector.pause = self.stop
        self._clock = clock
        self._rng = rng
        self._threads = []

    def run_until(self, moment):
        self.selector.pause_at = moment
        self.run_forever()

    def run_without_world(self):
        """One turn in which no time passes, and in which threads finish."""
        while self._threads:
            self.call_soon(self._threads.pop())
        self.run_until(None)

    def interrupt(self):
        self.selector.pause_at = 0

    def call_soon_threadsafe(self, callback, *arguments, context=None):
        self.selector.woken = True
        return self.call_soon(callback, *arguments, context=context)

    def as_thread(self, call):
        """A thread's work happens all at once, a little later."""

        def begin():
            if call in self._threads and not self.is_closed():
                self._threads.remove(call)
                self.call_soon_threadsafe(call)

        self._threads.append(call)
        if self.selector.pause_at is not None:
            self._clock.later(self._rng.choice((0, 0.001, 0.001, 0.02)), begin)

    def run_in_executor(self, executor, call, *arguments):
        future = self.create_future()

        def work():
            try:
                result, settle = call(*arguments), future.set_result
            except Exception as error:
                result, settle = error, future.set_exception
            if not future.done():
                settle(result)

        self.as_thread(work)
        return future
