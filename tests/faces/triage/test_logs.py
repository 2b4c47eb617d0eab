"""`npu errors decode` on logs. Those written here follow the forms in public bug reports."""

import gzip
import re
import tracemalloc
from pathlib import Path

import pytest

from npucli.faces.triage.logs import Log
from npucli.faces.triage.verdict import judge_logs
from tests.support import reference

ECC = "RuntimeError: ACL stream synchronize failed, error code:507054"
VECTOR = "RuntimeError: NPU function error: AclrtSynchronizeDevice, error code is 507035"
BAD_DATA = "ValueError: expected 4096 tokens, got 0"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def console(rank, clock, error, *more):
    lines = [
        f"iteration 507015/900000 | lm loss: 2.107001E+00 | task_id={207001 + rank}",
        "Traceback (most recent call last):",
        error,
        f"[ERROR] 2026-03-01-{clock} (PID:{900 + rank % 8}, Device:{rank % 8}, RankID:{rank})"
        " ERR00100 PTA call acl api failed",
        *more,
    ]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


def timeout(rank, clock="10:30:00", peer="unknown"):
    return console(
        rank,
        clock,
        "RuntimeError: NPU function error: AclrtSynchronizeDevice, error code is 507048",
        f"EI0002: [PID: {900 + rank % 8}] 2026-03-01-{clock}.{rank:03}.000 The wait execution of"
        f" the Notify register times out. Reason: nothing from remote rank: [{peer}].",
        "Solution: 1. See the others. 3. Check whether the plog has it (grep -rn 'error cqe').",
    )


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def place(verdict):
    return verdict["rank"], verdict["device"], verdict["blame"]


@pytest.mark.parametrize(
    ("path", "name", "where", "words"),
    [
        ("reports/job.log", "ACLNN_ERR_INNER", (1, 1, "software"), "kernels package"),
        ("reports/hccl-timeout.log", "Error_Timeout", (8, 0, None), "does not name"),
        ("reports/oom-other-holder.log", "OUT_OF_MEMORY", (None, 5, "software"), "50 GiB is held"),
        ("reports/aicore-address.log", "OUT_OF_RANGE", (0, 2, "software"), "chip 2, core 17"),
        ("host/captures/plog_aicore_exception.txt", "AICORE", (None, 5, None), "IndexPutV2."),
        ("host/captures/plog_debug_socket_timeout.txt", "TIMEOUT", (2, 2, None), "rank 10"),
        ("host/captures/console_507010.txt", "Absent", (None, 1, "hardware"), "Reset"),
        ("host/captures/messages_heartbeat.txt", "HEARTBEAT", (None, 1, "hardware"), "PCIe"),
        ("host/captures/dmesg_aer_generic.txt", "PCIE", (None, None, "hardware"), "lspci"),
        ("host/captures/kbox_hbm_ecc.txt", "MEMORY", (None, None, "hardware"), "HBM"),
        (
            "host/captures/npu-smi_health_heartbeat.txt",
            "8C03A000",
            (None, None, "hardware"),
            "reset",
        ),
        ("host/captures/slog_device-os.txt", "UNKNOWN", (None, None, None), "cannot say"),
        ("host/captures/plog_run_hccl_init.txt", "UNKNOWN", (None, None, None), "unknown"),
    ],
)
def test_real_logs(blank, path, name, where, words):
    verdict = blank.json("errors decode", reference(path))
    assert name in verdict["name"] and place(verdict) == where and words in verdict["verdict"]
    assert verdict["known"] == (name != "UNKNOWN")
    assert not {"640221", "204817", "114725"} & {match["text"] for match in verdict["matches"]}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (
            "aclrtSetDevice(id) failed: 507033\n[PID: 7] Memory_Allocation_Failure(EL0004): no.",
            "Memory_Allocation_Failure",
        ),
        (
            r'{"detail":"error code is 507033\n[ERROR] ERR00100 PTA\nE30006: Failed to verify"}',
            "Package_Error_Verify_OPP",
        ),
        ("\x1b[1;36m(Worker pid=3)\x1b[0m error code is \x1b[31m507018\x1b[0m", "AICPU_EXCEPTION"),
        ("dcmi module initialize failed. ret is -8005", "DCMI_INNER_ERROR"),
        (
            "ATC run failed\nEZ3003: No supported Ops kernel, optype [AddDsl].",
            "Unsupported_Operator",
        ),
        ("call aclnnMm failed, detail:E69999: Inner Error!\n  Tiling failed", "OPERATOR_REFUSED"),
        ("EI9999: Inner Error!\nhccl fftsplus task timeout occurred", "COLLECTIVE_TIMEOUT"),
        (f"{ECC}\nHBM MULTI BIT ECC, device_id=3, event_id=0x80e01801.", "HBM_MULTI_BIT_ECC"),
        ('npu_chip_info_error_code{id="3"} 2162169857', "HBM_MULTI_BIT_ECC"),
        ("kernel: Out of memory: Killed process 507035 (python3)", "HOST_OUT_OF_MEMORY"),
        ("[WARNING] import failed: ModuleNotFoundError: No module named 'x'", "UNKNOWN"),
        ("pid=507035 task_id: 207001 took 1.507015 s, lr 1E10001", "UNKNOWN"),
        ("it failed, error code is 777777", "UNKNOWN_777777"),
        ("", "UNKNOWN"),
    ],
)
def test_the_cause_is_named_and_not_its_wrappers(blank, text, name):
    verdict = blank.json("errors decode -", input=text)
    assert verdict["name"].endswith(name) and verdict["known"] == ("UNKNOWN" not in name)


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        (("2.00 GiB", 40, 1, 58), "expandable_segments"),
        (("2.00 GiB", 57, 1, 58), "job itself"),
        (("2.00 GiB", 9, 1, 10), "another process"),
        (("90.00 GiB", 9, 50, 10), "at once"),
    ],
)
def test_out_of_memory_is_explained_by_its_figures(blank, figures, words):
    line = (
        "NPU out of memory. Tried to allocate {} (NPU 0; 60.97 GiB total capacity; {} GiB already"
        " allocated; 1 GiB current active; {} GiB free; {} GiB reserved in total by PyTorch)"
    )
    assert words in blank.json("errors decode", line.format(*figures))["verdict"]


@pytest.mark.parametrize(
    ("error", "blame"), [(ECC, "hardware"), (VECTOR, None), (BAD_DATA, "software")]
)
@pytest.mark.parametrize("layout", ["folder", "one file"])
def test_one_cause_is_found_among_hundreds_of_timeouts(blank, error, blame, layout):
    logs = [console(r, "10:00:00", error) if r == 205 else timeout(r) for r in range(256)]
    for rank, log in enumerate(logs if layout == "folder" else ["".join(logs)]):
        save(f"logs/node-{rank // 8}/{rank}.log", log)
    verdict = blank.json("errors decode logs")
    assert place(verdict) == (205, 5, blame) and "255 other processes" in verdict["verdict"]


def test_ranks_are_told_apart_in_a_console_with_no_prefixes(blank):
    log = timeout(0) + console(1, "10:00:00", ECC) + timeout(2)
    verdict = blank.json("errors decode -", input=re.sub(r"\[rank\d\]: ", "", log))
    assert (*place(verdict), verdict["pid"]) == (1, 1, "hardware", 901)


def test_the_earlier_of_two_failures_is_named_whatever_the_order_of_the_files(blank):
    late, early = save("a", console(0, "10:00:08", VECTOR)), save("b", console(7, "10:00:00", ECC))
    for files in ((late, early), (early, late)):
        verdict = blank.json("errors decode", *files)
        assert place(verdict) == (7, 7, "hardware")
        assert verdict["evidence"] == {"file": "b", "line": 3, "text": f"[rank7]: {ECC}"}


def test_a_cause_comes_before_timeouts_even_if_its_host_clock_is_ahead(blank):
    files = save("a", timeout(0, "10:00:00")), save("b", console(9, "10:05:00", ECC))
    assert blank.json("errors decode", *files)["rank"] == 9


def test_a_later_hardware_fault_is_not_hidden(blank):
    files = save("a", console(0, "10:00:00", VECTOR)), save("b", console(7, "10:00:08", ECC))
    verdict = blank.json("errors decode", *files)
    assert verdict["rank"] == 0 and "hardware fault" in verdict["verdict"]


def test_the_launchers_own_error_does_not_outrank_a_timeout(blank):
    launcher = "(EngineCore pid=5) ERROR 03-01 10:30:02 [core.py:5] RuntimeError: a worker died\n"
    assert blank.json("errors decode -", input=timeout(3) + launcher)["rank"] == 3


def test_a_rank_that_wrote_no_error_is_pointed_to(blank):
    for rank in range(4):
        save(f"logs/rank{rank}.log", "step 1\n" if rank == 2 else timeout(rank))
    assert "No timeout comes from rank 2" in blank.json("errors decode logs")["verdict"]


def test_plogs_take_their_rank_from_the_run_log_of_their_own_host(blank):
    for host, error in enumerate(["ErrCode=507048", "ErrCode=507015", "ErrCode=507048"]):
        head = f"(77,python3):2026-03-01-10:00:0{host}.000.000 [x.cc:1]"
        save(f"job/h{host}/debug/plog/plog-77_1.log", f"[ERROR] RUNTIME{head}77 Sync:{error}\n")
        joined = f"SetupAgent rankNum[24], rank[{host * 8 + 2}], logicDevId[2]"
        save(f"job/h{host}/run/plog/plog-77_1.log", f"[INFO] HCCL{head} [77]{joined}\n")
    assert place(blank.json("errors decode job")) == (10, 2, None)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("gbk"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(blank, saved):
    text = "训练开始\n" + console(3, "10:00:00", f"{ECC} 显存错误，训练已经停止")
    clean = blank.json("errors decode", save("job.log", text))
    Path("job.log").write_bytes(saved(text))
    assert blank.json("errors decode job.log") == clean


@pytest.mark.parametrize(
    "filler",
    [
        b"[ERROR] RUNTIME(9,python):2026-03-01-09:00:00.000.000 ErrCode=507048, task 1.507054\n",
        b"step 1/9 [==>   ]\r",
        b"no line end ",
    ],
)
def test_a_cause_after_a_storm_is_found_in_constant_memory(tmp_path, filler):
    path, lines = tmp_path / "job.log", 16_000_000 // len(filler)
    path.write_bytes(filler * lines + b"\n" + console(5, "10:00:00", ECC).encode() + filler * 9999)
    judge_logs([Log(__file__)])
    tracemalloc.start()
    verdict = judge_logs([Log(str(path))])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (verdict.rank, verdict.device, peak < 4_000_000) == (5, 5, True)
    assert verdict.evidence.line == lines * filler.count(b"\n") + 4


def test_typed_words_are_one_text(blank):
    verdict = blank.json("errors decode ERR00100 507035 on pid 207001")
    assert [match["text"] for match in verdict["matches"]] == ["507035", "ERR00100"]


def test_a_logs_text_cannot_drive_the_terminal(blank):
    assert "\x1b" not in blank.ok("errors decode -", input=f"{ECC} \x1b]0;title\x07\x1b[2J")


def test_bad_input_is_refused(blank):
    Path("logs.zip").write_bytes(b"PK\3\4...")
    Path("cut.gz").write_bytes(gzip.compress(b"some words " * 999)[:-20])
    Path("empty").mkdir()
    refusals = {
        "missing.log": "unreadable_file",
        "cut.gz": "unreadable_file",
        "logs.zip": "packed_log",
        "empty": "no_logs",
        "--jsno": "bad_usage",
        "hbm_multibit_ecc": "bad_code",
    }
    for given, code in refusals.items():
        assert blank.fails(2, "errors decode", given)["code"] == code


TRAP = (
    "EZ9999: [PID: 7] 2026-03-01-10:00:00.000.100 The error from device(chipId:4, dieId:0), there"
    " is an aivec error exception, core id is 34\nerrcode:(0, 0) errorStr: timeout or trap error."
)
MISSING = "cannot open shared object file: No such file or directory"


@pytest.mark.parametrize(
    ("log", "says", "blame"),
    [
        (f"{TRAP}\n{VECTOR}", "raised an exception", None),
        (f"{TRAP}\nruntime result = 507014", "did not end in time", None),
        (
            f"[ASSERT] [CANN_VERSION : 8.1][TimeStamp : 0] gather.h:9: Index 9\n{TRAP}\n{VECTOR}",
            "checked its inputs",
            "software",
        ),
        (
            "EE9999: [PID: 7] event wait timeout occurred during task execution, event_id=73\n"
            "wait for compute device to finish failed, runtime result = 507011.",
            "another rank",
            None,
        ),
        (
            f"npu-smi: error while loading shared libraries: libc_sec.so: {MISSING}",
            "path",
            "software",
        ),
        (f"[F 10/28] Failed to load a.so, libascendcl.so: {MISSING}", "path", "software"),
        (f"ImportError: libGL.so.1: {MISSING}", "raised ImportError", "software"),
        (
            "ImportError: /a/libtorch_npu.so: undefined symbol: _ZN3c10",
            "another version",
            "software",
        ),
        ("[rank3]: OSError: [Errno 28] No space left on device", "`df`", "software"),
        ("[rank1]: EI0009: [PID: 7] Transport init error.", "link to a peer", None),
        (f"WARNING no cache: No space left on device\n{VECTOR}", "vector core", None),
        (f"INFO skipped: ImportError: libascend_hal.so: {MISSING}\n{VECTOR}", "vector core", None),
        (
            "[ERROR] DEVICE(7,python) device_id: 0, retcode: 507011\n"
            "[WARNING] DEVICE(7,python) GetNext error may be caused by slow data processing",
            "next batch",
            "software",
        ),
        # GitHub's runners put this before any line on stderr.
        ("Error: Process completed with exit code 1.", "is unknown", None),
    ],
)
def test_the_verdict_on_common_failures(log, says, blame):
    verdict = judge_logs([Log(save("job.log", f"{log}\n"))])
    assert says in verdict.verdict
    assert verdict.blame == blame
