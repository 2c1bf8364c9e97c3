"""Follows a page of the manual as a reader would."""

import re
import subprocess
import sys

import jobs

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")


def blocks_of(page):
    return _BLOCK.findall((jobs.ROOT / "docs" / page).read_text())


def write_files(page, folder):
    """A block that begins with a file's name is that file."""
    for _, code in blocks_of(page):
        if named := _FILE_NAME.match(code):
            (folder / named[1]).write_text(code)


def follow(page, folder):
    """Runs the shell blocks, then the other Python blocks as one program. Returns the output."""
    write_files(page, folder)
    port = str(jobs.free_port())
    commands = []
    program = ""
    for language, code in blocks_of(page):
        if language == "sh":
            commands.append(["bash", "-ec", code.replace(":8080", f":{port}")])
        elif language == "python" and not _FILE_NAME.match(code):
            program += code
        else:
            assert language == "text" or _FILE_NAME.match(code), f"Nothing runs this:\n{code}"
    (folder / "program.py").write_text(program)
    variables = jobs.user_environment(SAGEMAKER_BIND_TO_PORT=port, no_proxy="localhost")
    variables["PATH"] = f"{jobs.BIN}:{variables['PATH']}"
    printed = ""
    for command in (*commands, [sys.executable, "program.py"]):
        result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        printed += result.stdout + result.stderr
    (folder / "printed.txt").write_text(printed)
    return printed
