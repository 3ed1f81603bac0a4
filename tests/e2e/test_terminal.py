"""`shell` and `-t`, driven through a real terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios

import pytest

from support import PATIENCE, eventually

pytestmark = pytest.mark.every_tier


class Terminal:
    def __init__(self, cubby, *arguments):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.modes = termios.tcgetattr(self.slave)
        self.seen = b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.client = subprocess.Popen(["setsid", "--ctty", *cubby.argv(*arguments)], env=cubby.env, **streams)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        while text.encode() not in self.seen:
            assert select.select([self.master], [], [], PATIENCE)[0], f"no {text!r} in {self.seen!r}"
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.partition(text.encode())[2]

    def finish(self):
        code = self.client.wait(PATIENCE)
        assert termios.tcgetattr(self.slave) == self.modes
        return code


@pytest.fixture
def shell(box, needs):
    needs("bash")
    terminal = Terminal(box.cubby, "shell", "box")
    terminal.expect("root@box:/workspace# ")
    return terminal


@pytest.mark.every_user
def test_a_shell_has_job_control_and_ctrl_c(box, shell):
    shell.type("sleep 300\r")
    eventually(lambda: box.count("sleep"), "the command to start")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("fg\r")
    eventually(lambda: "T (stopped)" not in box.sh("cat /proc/[0-9]*/status 2>&1 || true"), "the command to resume")
    shell.type("\x03")
    eventually(lambda: not box.count("sleep"), "the command to end")
    shell.type("echo status=$?; exit 7\r")
    shell.expect("status=130")
    assert shell.finish() == 7


def test_a_shell_follows_the_size_of_the_window(shell):
    shell.type("stty size; while [ \"$(stty size)\" = '30 100' ]; do sleep 0.02; done; stty size; exit\r")
    shell.expect("30 100\r")
    shell.resize(50, 132)
    shell.expect("50 132")
    assert shell.finish() == 0


def test_a_shell_can_be_left_and_attached_to_again(box, shell):
    shell.type("kept=$((6*7))\r~.")
    shell.expect("detached")
    assert shell.finish() == 0
    again = Terminal(box.cubby, "attach", "box", box.cubby.json("jobs", "box")[-1]["job"])
    again.expect("kept=")
    again.type("exit $kept\r")
    assert again.finish() == 42


def test_closing_the_window_ends_the_shell(box, shell):
    os.close(shell.master)
    shell.client.wait(PATIENCE)
    eventually(lambda: box.count("bash") == 0, "the shell to end")


def test_a_shell_reads_a_script_from_a_pipe(box):
    assert box.cubby("shell", "box", input="echo $((6*7))\nexit 3\n", code=3).stdout == "42\n"


def test_a_job_never_has_the_callers_terminal(box):
    terminal = Terminal(box.cubby, "exec", "box", "--", "sh", "-c", "! test -t 0 -o -t 1 -o -t 2 && ! (: </dev/tty)")
    assert terminal.finish() == 0


def test_the_end_of_piped_input_reaches_a_job_on_a_terminal(box):
    assert box.sh("wc -c", "-t", input="no newline").endswith("10\n")
