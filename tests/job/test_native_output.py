"""What native code and child processes write straight to file descriptors 1 and 2."""

import os
import signal
import subprocess
import sys
import termios

import jobs
import pytest

SECRET = "plum-pudding-42"
START = f"""
import ctypes, os, subprocess, sys, time
from sagemaker_rl.job.secrecy import redaction
libc = ctypes.PyDLL(None)  # It keeps the interpreter's lock.
redaction.protect_output()
SECRET = {SECRET!r}
redaction.learn({{"password": SECRET}})
"""


def start(code, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [sys.executable, "-c", START + code]
    return subprocess.Popen(command, env=jobs.user_environment(), **streams)


@pytest.mark.parametrize(
    ("code", "out", "err"),
    [
        ("libc.printf(b'as %s', SECRET.encode())", b"as <hidden>", b""),
        ("subprocess.run(['sh', '-c', 'echo $0; echo $0 >&2', SECRET])", *[b"<hidden>\n"] * 2),
        ("for own in SECRET: os.write(2, own.encode())", b"", b"<hidden>"),
        (
            "os.write(1, b'a plum-pu'); time.sleep(0.5); os.write(1, b'dding-42')",
            b"a <hidden>",
            b"",
        ),
        (
            r"os.write(1, b'\xff\x00 postgres://me:x@db')",
            b"\xff\x00 postgres://me:<hidden>@db",
            b"",
        ),
        (r"libc.write(1, b'line\n' * 50_000, 250_000)", b"line\n" * 50_000, b""),
    ],
    ids=["printf", "child", "letters", "pause", "bytes", "flood"],
)
def test_secrets_are_hidden_and_all_else_arrives(code, out, err):
    process = start(f"{code}\nsys.exit(3)")
    assert process.communicate(timeout=60) == (out, err)
    assert process.returncode == 3


def test_a_crash_keeps_its_last_words_and_its_signal():
    process = start(
        "import faulthandler, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "faulthandler.enable(); os.write(2, f'refused {SECRET} '.encode()); os.abort()"
    )
    assert process.communicate(timeout=60)[1].startswith(b"refused <hidden> Fatal Python error")
    assert process.returncode == -signal.SIGABRT


def test_a_log_file_is_whole_and_in_order_when_the_process_ends(tmp_path):
    code = (
        "sys.stdout.reconfigure(encoding='utf-8', line_buffering=True)\n"
        "for n in range(0, 200, 2): print(n); os.write(2, b'%d\\n' % (n + 1))"
    )
    with (tmp_path / "log").open("w") as log:
        assert start(code, stdout=log, stderr=log).wait(60) == 0
    assert (tmp_path / "log").read_text().split() == list(map(str, range(200)))


def test_a_terminal_stays_one_and_shows_an_unfinished_line():
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (30, 123))
    code = "os.write(1, f'{os.get_terminal_size(1).columns} {SECRET} 50%'.encode()); input()"
    process = start(code, stdin=subprocess.PIPE, stdout=terminal, stderr=terminal)
    os.close(terminal)
    with open(screen, "rb") as shown:
        assert shown.read(16) == b"123 <hidden> 50%"
        process.communicate(b"\n", timeout=60)
    assert process.returncode == 0
