"""`acl.rt`: streams, events and callbacks."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npucli.faces.acl import codes
from npucli.faces.acl.calls import call
from npucli.faces.acl.session import Device, Queue, Session
from npucli.runtime.streams import Event


@dataclass(eq=False)
class Marker:
    """An event, and where it was last recorded."""

    device: Device
    queue: Queue | None = None
    event: Event[None] | None = None


@call("acl.rt", 0)
def create_stream(session: Session) -> int:
    return create_stream_with_config(session, 0, 0)


@call("acl.rt", 0)
def create_stream_with_config(session: Session, priority: int, flag: int) -> int:
    """Work is done in the order of the calls, so neither setting changes anything."""
    return session.add(Queue(session.device, session.device.context.stream()))


@call("acl.rt")
def destroy_stream(session: Session, stream: int) -> None:
    session.remove(stream, Queue, codes.STREAM_CONTEXT)


@call("acl.rt")
def synchronize_stream(session: Session, stream: int) -> None:
    queue = session.catch_up(session.queue(stream))
    queue.stream.synchronize()
    queue.device.look()


@call("acl.rt")
def synchronize_stream_with_timeout(session: Session, stream: int, timeout: int) -> None:
    """The limit is in simulated milliseconds, and -1 is none."""
    queue = session.queue(stream)
    if 0 < timeout * 1000 < queue.stream.free_us - queue.stream.queues.now_us:
        raise codes.misuse(codes.STREAM_SYNC_TIMEOUT, f"The stream needs over {timeout} ms more.")
    synchronize_stream(session, stream)


@call("acl.rt")
def synchronize_device(session: Session) -> None:
    device = session.device
    for thing in list(session.objects.values()):
        if isinstance(thing, Queue) and thing.device is device:
            session.catch_up(thing)
    device.context.synchronize()
    device.look()


@call("acl.rt", 0)
def create_event(session: Session) -> int:
    return session.add(Marker(session.device))


@call("acl.rt", 0, name="create_event_ex_with_flag")
@call("acl.rt", 0)
def create_event_with_flag(session: Session, flag: int) -> int:
    """Every event can both order streams and tell the time."""
    return create_event(session)


@call("acl.rt")
def destroy_event(session: Session, event: int) -> None:
    session.remove(event, Marker)


@call("acl.rt")
def record_event(session: Session, event: int, stream: int) -> None:
    marker, queue = session.get(event, Marker), session.queue(stream)
    marker.queue, marker.event = queue, queue.stream.record()


@call("acl.rt")
def reset_event(session: Session, event: int, stream: int) -> None:
    marker = session.get(event, Marker)
    marker.queue = marker.event = None


@call("acl.rt")
def synchronize_event(session: Session, event: int) -> None:
    marker = session.get(event, Marker)
    if marker.queue and marker.event:
        session.catch_up(marker.queue)
        marker.event.wait()
    marker.device.look()


@call("acl.rt", 0, name="query_event")
@call("acl.rt", 0)
def query_event_status(session: Session, event: int) -> int:
    """1 once it has happened."""
    marker = session.get(event, Marker)
    return int(marker.queue is not None and not marker.queue.blocking)


@call("acl.rt")
def stream_wait_event(session: Session, stream: int, event: int) -> None:
    marker, queue = session.get(event, Marker), session.queue(stream)
    if marker.queue and marker.event:
        session.catch_up(marker.queue)
        queue.stream.wait_for(marker.event)


@call("acl.rt", 0.0)
def event_elapsed_time(session: Session, start: int, end: int) -> float:
    """In simulated milliseconds."""
    first, last = session.get(start, Marker).event, session.get(end, Marker).event
    if first is None or last is None:
        raise codes.misuse(codes.EVENT_TIMESTAMP_INVALID, "An event has not been recorded.")
    return last.elapsed_ms(first)


@call("acl.rt")
def subscribe_report(session: Session, thread_id: int, stream: int) -> None:
    queue = session.queue(stream)
    if queue.thread is not None:
        raise codes.misuse(codes.STREAM_SUBSCRIBE, "The stream has a callback thread already.")
    queue.thread = thread_id


@call("acl.rt")
def unsubscribe_report(session: Session, thread_id: int, stream: int) -> None:
    queue = session.queue(stream)
    if queue.thread != thread_id:
        raise codes.misuse(codes.STREAM_SUBSCRIBE, "That is not the stream's callback thread.")
    queue.thread = None


@call("acl.rt")
def launch_callback(
    session: Session, fn: Callable[[Any], object], user_data: Any, block_type: int, stream: int
) -> None:
    queue = session.queue(stream)
    if queue.thread is None:
        message, hint = "The stream has no callback thread.", "Call acl.rt.subscribe_report."
        raise codes.misuse(codes.STREAM_NO_CALLBACK_THREAD, message, hint)

    def run() -> None:
        try:
            fn(user_data)
        finally:
            with session.lock:
                queue.blocking -= bool(block_type)
                session.lock.notify_all()

    queue.blocking += bool(block_type)
    session.callbacks[queue.thread].append(run)
    session.lock.notify_all()


@call("acl.rt", quiet=True, locked=False)
def process_report(session: Session, timeout: int) -> None:
    """Run this thread's next callback. The wait is in milliseconds, and -1 is for ever."""
    with session.lock:
        waiting = session.callbacks[threading.get_ident()]
        if not session.lock.wait_for(lambda: waiting, None if timeout < 0 else timeout / 1000):
            raise codes.misuse(codes.REPORT_TIMEOUT, "No callback came.")
        run = waiting.popleft()
    run()
