"""Collective methods: the resolver calls one, and every task runs it on its own instance of the class.

So all tasks make the same changes in the same order, and give each account the same index. Only the positional
arguments are sent: keyword arguments are for the resolver's own call. Within a collective method, a call to another is
an ordinary call, so it must not depend on which task makes it.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, Protocol
from weakref import WeakValueDictionary

from streamer.partition.communicator import Communicator

SYNCHRONIZE = "synchronize"
"""A collective generator yields this before a step that uses the communicator. Other steps follow a bare `yield`."""

type Steps[Result] = Generator[str | None, None, Result]
"""A generator that yields between the steps of a long operation, so that its caller can do other work."""

DEFAULT_BATCH_SIZE = 2000

# The first item of a command.
_CALL, _START, _RESUME = range(3)
_collective_methods: dict[str, Callable[..., Any]] = {}  # By qualified name.


class LockstepTask(Communicator):
    """A communicator that also carries the resolver's calls of collective methods."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.batch_size = DEFAULT_BATCH_SIZE  # The size of a step. Each command carries the resolver's.
        self._instances: WeakValueDictionary[str, Any] = WeakValueDictionary()  # By the name of each of its classes.
        self._is_in_collective = not self.is_resolver
        self._generator_count = 0

    def register_instance(self, instance: object) -> None:
        """Make `instance` the one on which this task runs the collective methods of its class."""
        self._instances.update((base.__name__, instance) for base in type(instance).__mro__)

    def serve_commands(self) -> None:
        """Run the resolver's commands. It ends only by an exception, such as ChannelClosedError."""
        generators: dict[int, Steps[Any]] = {}
        while True:
            self.batch_size, *command = self.broadcast(has_timeout=False)
            self._run_command(generators, *command)

    @contextmanager
    def close_on_error(self) -> Iterator[None]:
        """Within this context, an exception closes the channel of every task."""
        try:
            yield
        except Exception as error:
            self.channel.close(f"task {self.task_index} failed: {str(error) or type(error).__name__}")
            raise

    @contextmanager
    def send_command(self, *command: Any) -> Iterator[None]:
        """Send `command` to the other tasks, if there is one, and run the body as the resolver's part of it."""
        if command:
            self.broadcast((self.batch_size, *command))
        self._is_in_collective = True
        try:
            yield
        finally:
            self._is_in_collective = False

    def should_send_command(self) -> bool:
        """Return whether the other tasks must be told of a call. Raises ChannelClosedError if the channel is closed."""
        self.channel.mailbox.check_open()
        return not (self.is_alone or self._is_in_collective)

    def lead_generator[Result](self, steps: Steps[Result], name: str, arguments: tuple[Any, ...]) -> Steps[Result]:
        """Run `steps`, and have the other tasks start and resume theirs."""
        self._generator_count += 1
        generator_id = self._generator_count
        command: tuple[Any, ...] = (_START, generator_id, name, arguments)
        while True:
            with self.send_command(*command):
                try:
                    signal = next(steps)
                except StopIteration as stop:
                    return stop.value
            command = (_RESUME, generator_id) if signal == SYNCHRONIZE else ()
            yield None

    def _run_command(
        self,
        generators: dict[int, Steps[Any]],
        command_type: int,
        generator_id: int,
        name: str = "",
        arguments: Any = (),
    ) -> None:
        if command_type != _RESUME:
            class_name, _, _ = name.partition(".")
            result = _collective_methods[name](self._instances[class_name], *arguments)
            if command_type == _CALL:
                return
            generators[generator_id] = result
        if SYNCHRONIZE not in generators[generator_id]:  # The search runs the generator up to that value.
            del generators[generator_id]


class _Participant(Protocol):
    task: LockstepTask


def collective[Instance: _Participant, **Parameters, Result](
    method: Callable[Concatenate[Instance, Parameters], Result],
) -> Callable[Concatenate[Instance, Parameters], Result]:
    """Make `method` collective. Its instance must have called `register_instance` of its attribute `task`."""
    _collective_methods[method.__qualname__] = method

    @wraps(method)
    def call_method(self: Instance, /, *arguments: Parameters.args, **local_arguments: Parameters.kwargs) -> Result:
        if not self.task.should_send_command():
            return method(self, *arguments, **local_arguments)
        with self.task.send_command(_CALL, 0, method.__qualname__, arguments):
            return method(self, *arguments, **local_arguments)

    return call_method


def collective_generator[Instance: _Participant, **Parameters, Result](
    method: Callable[Concatenate[Instance, Parameters], Steps[Result]],
) -> Callable[Concatenate[Instance, Parameters], Steps[Result]]:
    """Make a generator method collective.

    The resolver may call other collective methods between any two steps. The other tasks run on without a pause until
    they yield SYNCHRONIZE, and go on from there when the resolver does.
    """
    _collective_methods[method.__qualname__] = method

    @wraps(method)
    def create_steps(
        self: Instance, /, *arguments: Parameters.args, **local_arguments: Parameters.kwargs
    ) -> Steps[Result]:
        steps = method(self, *arguments, **local_arguments)
        if not self.task.should_send_command():
            return steps
        return self.task.lead_generator(steps, method.__qualname__, arguments)

    return create_steps


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run all `steps` without a pause, and return their result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value
