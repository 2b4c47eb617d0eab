"""Leaving a process's profile, and the error that ended it, for the command that ran it."""

import os
import sys

import msgspec

from npucli.faces.torch.recording import Recorder
from npucli.faces.torch.report import profile_of
from npucli.faces.torch.session import Session
from npucli.faces.torch.wishes import Failure, Outcome
from npucli.host.writing import write_file


def record_if_wished(session: Session) -> None:
    if folder := session.wishes.folder:
        recorder = Recorder(session)
        session.on_close.append(lambda: _leave(session, recorder, folder))


def _leave(session: Session, recorder: Recorder, folder: str) -> None:
    wishes, error, failure = session.wishes, session.last_failure, None
    uncaught = getattr(sys, "last_value", None)
    # A script may have caught the device's error, and then have failed for another reason.
    if error and (uncaught is None or error.message in str(uncaught)):
        failure = Failure(error.exit_code, error.code, error.message, error.hint, error.acl_code)
    profiles = [profile_of(wishes.script, device, log, wishes) for device, log in recorder.stop()]
    path = os.path.join(folder, f"{os.getpid()}.outcome")
    write_file(path, msgspec.msgpack.encode(Outcome(profiles, failure)))
