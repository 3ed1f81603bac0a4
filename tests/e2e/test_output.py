"""What a job writes and reads gets through exactly."""

import hashlib
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import SANITIZED, Box, eventually

MIB = 2**20


def memory_of(pid, field="VmRSS"):
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def descriptors_of(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


@pytest.mark.every_user
@pytest.mark.every_tier
def test_the_first_command_of_the_readme_prints_42(fresh, needs):
    needs("python3")
    done = fresh("run", "--", "python3", "-c", "print(6*7)")
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert fresh.names() == []


@pytest.mark.parametrize("command", [["exec", "box"], ["run"]], ids=["exec", "run"])
def test_a_thousand_commands_sixteen_at_once_are_all_right_and_leak_nothing(fresh, command):
    Box(fresh, "box")
    pid = fresh.status()["pid"]

    def echo(number):
        done = fresh(*command, "--", "sh", "-c", f"echo ok {number}; exit {number % 5}", code=number % 5)
        assert (done.stdout, done.stderr) == (f"ok {number}\n", "")

    def settle():
        eventually(lambda: len(os.listdir(fresh.home / "sandboxes")) == 1, "throwaway sandboxes to be cleared")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(echo, range(300)))
        settle()
        descriptors, memory = descriptors_of(pid), memory_of(pid)
        list(pool.map(echo, range(1000)))
    settle()
    # A blank that is being made holds a few for a moment.
    eventually(lambda: descriptors_of(pid) <= descriptors + 8, "descriptors to be closed")
    assert memory_of(pid) - memory < (32 if SANITIZED else 4) * MIB


@pytest.mark.parametrize("data", [b"", b"no final newline", b"\n\n\nblank\n\n", b"\r\n", bytes(range(256))], ids=repr)
@pytest.mark.every_tier
def test_bytes_pass_through_unchanged(box, data):
    done = box.exec("sh", "-c", "tee /dev/stderr", input=data, text=False)
    assert done.stdout == done.stderr == data


@pytest.mark.every_tier
def test_a_character_split_over_two_writes_arrives_whole(box):
    script = r"printf '\342\202'; sleep 0.1; printf '\254'"
    assert box.sh(script) == "€"
    result = box.result(script)
    assert result["stdout"] == "€"
    assert "stdout_base64" not in result


def test_json_gives_bytes_that_are_not_text_in_base64(box):
    result = box.result(r"printf 'a\377'")
    assert (result["stdout"], result["stdout_base64"]) == ("a\ufffd", "Yf8=")


def test_an_argument_that_is_not_text_arrives_unchanged(box):
    assert box.exec("printf", "%s", b"\xff\n$(x) *", text=False).stdout == b"\xff\n$(x) *"


def test_a_gibibyte_goes_both_ways_at_constant_memory(fresh):
    box = Box(fresh, "box")
    block = random.Random(1).randbytes(MIB)
    sent, received = hashlib.md5(), hashlib.md5()
    pid = fresh.status()["pid"]
    before = memory_of(pid)

    with box.popen("cat", stdin=subprocess.PIPE) as client, ThreadPoolExecutor(1) as pool:

        def send():
            for number in range(1024):
                data = number.to_bytes(4) + block[4:]
                sent.update(data)
                client.stdin.write(data)
                if number == 1:
                    start = memory_of(client.pid)
            peak = memory_of(client.pid, "VmHWM")
            client.stdin.close()
            return peak - start

        sending = pool.submit(send)
        while data := client.stdout.read(MIB):
            received.update(data)
    assert (client.returncode, received.digest()) == (0, sent.digest())
    assert SANITIZED or sending.result() < 64 * MIB
    assert SANITIZED or memory_of(pid, "VmHWM") - before < 96 * MIB
    assert sum(file.stat().st_size for file in fresh.home.glob("output/*/*")) < 14 * MIB


def test_a_reader_that_stalls_holds_up_only_its_own_job_and_loses_nothing(box):
    with box.popen("seq 3000000; touch /tmp/done") as stalled:
        assert stalled.stdout.readline() == b"1\n"
        eventually(lambda: "pipe_write" in box.sh("cat /proc/[0-9]*/wchan 2>&1 || true"), "the job to block")
        assert box.sh("echo served; ls /tmp") == "served\n"
        assert stalled.stdout.read() == "".join(f"{number}\n" for number in range(2, 3000001)).encode()
    assert stalled.returncode == 0


def test_a_client_whose_reader_has_stalled_still_obeys_a_signal(box):
    with box.popen("exec yes") as stalled:
        stalled.stdout.readline()
        stalled.terminate()
        assert stalled.wait() == 143
    eventually(lambda: box.count("yes") == 0, "the job to end")


@pytest.mark.parametrize("command", [["exec", "box"], ["run"]], ids=["exec", "run"])
@pytest.mark.every_tier
def test_a_closed_pipe_ends_the_job_as_it_would_locally(box, command):
    with box.cubby.popen(*command, "--", "yes") as client:
        assert subprocess.check_output(["head", "-1"], stdin=client.stdout) == b"y\n"
        client.stdout.close()
        assert (client.wait(), client.stderr.read()) == (141, b"")
    assert box.count("yes") == 0


def test_a_job_that_stops_reading_does_not_wait_for_the_rest_of_its_input(box):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert box.sh("head -1", stdin=endless.stdout) == "y\n"
        endless.kill()


@pytest.mark.every_tier
def test_a_terminal_loses_none_of_a_hundred_thousand_lines(box):
    expected = "".join(f"{number}\r\n" for number in range(1, 100001)).encode()
    assert box.exec("seq", "100000", options=["-t"], text=False).stdout == expected


def test_no_stdin_leaves_the_callers_input_unread(box):
    reader, writer = os.pipe()
    os.write(writer, b"mine")
    assert box.sh("cat", "-n", stdin=reader) == ""
    assert os.read(reader, 4) == b"mine"


def test_kept_output_has_its_head_and_tail_and_says_what_is_missing(box):
    job = box.detach("seq 4000000")
    eventually(lambda: box.job(job)["status"] == "exited", "the job to end")
    whole = "".join(f"{number}\n" for number in range(1, 4000001))
    done = box.cubby("attach", "box", job)
    assert done.stdout[: 3 * MIB] == whole[: 3 * MIB]
    assert done.stdout[-3 * MIB :] == whole[-3 * MIB :]
    assert done.stderr == f"\n[cubby: {len(whole) - len(done.stdout)} bytes of output were not kept]\n"


def test_a_json_result_has_its_head_and_tail_and_says_what_is_missing(box):
    result = box.result("echo first; head -c 9000000 /dev/zero | tr '\\0' x; echo last")
    assert result["omitted_bytes"] == 9000011 - 8 * MIB
    assert result["stdout"].startswith("first\n")
    assert result["stdout"].endswith("xlast\n")
    assert f"[cubby: {result['omitted_bytes']} bytes left out]" in result["stdout"]


def test_the_output_of_old_jobs_makes_way_for_that_of_new_ones(box):
    jobs = [box.detach("head -c 12000000 /dev/zero") for _ in range(40)]
    eventually(lambda: box.cubby.json("inspect", "box")["running_jobs"] == 0, "the jobs to end")
    logs = box.cubby.home / "output" / box.cubby.json("inspect", "box")["id"]
    eventually(lambda: len(list(logs.glob("*.head"))) < 33, "old logs to be removed")
    assert "12000000 bytes of output were not kept" in box.cubby("attach", "box", jobs[0]).stderr
    assert len(box.cubby("attach", "box", jobs[-1]).stdout) > 8_000_000
