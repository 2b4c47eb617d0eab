"""Building a shared library with the system's compiler."""

import os
import shlex
import shutil
from collections.abc import Sequence

from msgspec import Struct

from npucli.errors import NotFound
from npucli.host.folders import scratch_folder
from npucli.host.reading import decode_text


class Language(Struct, frozen=True):
    name: str
    # The variable in which a user names a compiler, and the commands to try without it.
    variable: str
    commands: tuple[str, ...]

    def find_compiler(self) -> list[str] | None:
        try:
            named = shlex.split(os.environ.get(self.variable, ""))
        except ValueError:
            return None
        choices = [named] if named else [[command] for command in self.commands]
        return next((command for command in choices if shutil.which(command[0])), None)


C = Language("C", "CC", ("cc", "gcc", "clang"))
CXX = Language("C++", "CXX", ("c++", "g++", "clang++"))


def build_library(name: str, language: Language, arguments: Sequence[str], hint: str) -> bytes:
    from npucli.host.children import PIPE, child

    compiler = language.find_compiler()
    if compiler is None:
        message = f"{name} is missing: there is no {language.name} compiler."
        raise NotFound("no_compiler", message, hint)
    try:
        with scratch_folder("build") as folder:
            output = os.path.join(folder, name)
            command = [*compiler, "-shared", "-fPIC", "-O1", "-o", output, *arguments]
            with child(command, stderr=PIPE) as process:
                lines = decode_text(process.communicate()[1], name, lossy=True).splitlines()
            if not process.returncode:
                with open(output, "rb") as file:
                    return file.read()
        reason = next((line for line in lines if "error" in line), f"exit {process.returncode}")
    except OSError as error:
        reason = str(error.strerror)
    raise NotFound("no_compiler", f"{name} could not be built ({compiler[0]}: {reason}).", hint)
