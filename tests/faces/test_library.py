"""libdcmi.so, called through ctypes with structures declared from the interface's description."""

import ctypes as c
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from npucli.faces.environment import tool_variables
from npucli.host.compilers import C
from tests.faces.helpers import MIB, under_exec
from tests.support import ROOT, eventually

pytestmark = pytest.mark.skipif(not C.find_compiler(), reason="needs a C compiler")
U, U8 = c.c_uint, c.c_ubyte


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Name = c.c_char * 32
ChipInfo = structure(type=Name, name=Name, version=Name, cores=U, npu_name=Name)
Hbm = structure(size=c.c_uint64, mhz=U, used=c.c_uint64, temperature=c.c_int, bandwidth=U)
Pcie = structure(ids=U * 4, domain=c.c_int, bus=U, device=U, function=U, reserved=Name)
Process = structure(pid=c.c_int, memory=c.c_ulong)
Filter = structure(flags=c.c_uint64, id=U, severity=U8, node=U8, reserved=Name)
Fault = structure(
    id=U,
    device=c.c_ushort,
    nodes=U8 * 4,
    severity=U8,
    assertion=U8,
    serials=c.c_int * 2,
    time=c.c_uint64,
    name=c.c_char * 256,
    rest=c.c_char * 64,
)
Event = structure(type=c.c_int, fault=Fault)


class Library:
    def __init__(self, path):
        self.raw = c.CDLL(path)

    def code(self, name, *arguments):
        return getattr(self.raw, f"dcmi_{name}")(*arguments)

    def get(self, name, *arguments, kind=c.c_int):
        result = kind()
        assert self.code(f"get_{name}", *arguments, c.byref(result)) == 0
        return getattr(result, "value", result)

    def fails(self, name, *arguments):
        return self.code(f"get_{name}", *arguments, c.create_string_buffer(512))


def services(npu):
    """The processes that answer for this test's server."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_service = "npucli.faces.dcmi.service" in process.cmdline()
            if is_service and process.environ().get("NPU_TEST_STATE") == str(npu.state):
                found.append(process)
    return found


@pytest.fixture
def dcmi(npu, monkeypatch):
    """A copy of its own for each test, since a loaded library stays with its first server."""
    with npu.server() as server:
        variables = tool_variables(server)
    for name, value in {**variables, "NPU_TEST_STATE": str(npu.state)}.items():
        monkeypatch.setenv(name, value)
    built = f"{variables['ASCEND_DRIVER_HOME']}/lib64/libdcmi.so"
    with open(built, "rb") as source, open(f"{built}.{time.time_ns()}", "wb") as copy:
        copy.write(source.read())
    yield Library(copy.name)
    for service in services(npu):
        service.kill()


def test_the_structures_have_the_documented_sizes():
    sizes = [c.sizeof(kind) for kind in (ChipInfo, Hbm, Pcie, Process, Filter, Fault, Event)]
    assert sizes == [132, 32, 64, 16, 48, 352, 360]


@pytest.mark.both_ends
def test_figures_are_those_of_npu_info_in_the_library_s_units(npu, dcmi):
    npu.ok("job start train -i 2 --virtual --memory 10G")
    npu.ok("inject ecc-correctable -i 2 --count 9")
    npu.ok("inject 8C0A4E00 -i 2")
    npu.ok("clock advance 2m")
    device = npu.device(2)
    assert dcmi.code("init") == 0
    count, numbers, text = c.c_int(), (U * 128)(), c.create_string_buffer(64)
    assert dcmi.code("get_card_list", c.byref(count), numbers, 128) == 0
    assert numbers[: count.value] == list(range(8))
    assert dcmi.code("get_driver_version", text, 64) == 0 and text.value == b"25.5.1"
    chip = dcmi.get("device_chip_info_v2", 2, 0, kind=ChipInfo)
    assert (chip.type, chip.name, chip.cores) == (b"Ascend", b"910B3", 20)
    pcie = dcmi.get("device_pcie_info_v2", 2, 0, kind=Pcie)
    assert (pcie.ids[0], pcie.ids[2], pcie.bus) == (0x19E5, 0xD802, 0x81)
    assert dcmi.get("device_temperature", 2, 0) == device["temperature_c"]
    assert dcmi.get("device_power_info", 2, 0) == round(10 * device["power_w"])
    assert dcmi.get("device_voltage", 2, 0) == 85
    assert dcmi.get("device_frequency", 2, 0, 7) == device["clock_mhz"]
    assert dcmi.get("device_utilization_rate", 2, 0, 2) == device["aicore_percent"] == 90
    hbm, older = (dcmi.get(name, 2, 0, kind=Hbm) for name in ("device_hbm_info", "hbm_info"))
    assert (hbm.size, hbm.used) == (65536, device["memory"]["used_bytes"] // MIB)
    assert (older.size, hbm.temperature) == (65536 * 1024, device["temperature_c"])
    assert (dcmi.get("device_health", 2, 0), device["health"]) == (1, "Warning")
    assert dcmi.code("get_device_errorcode_v2", 2, 0, c.byref(count), numbers, 128) == 0
    assert [f"0x{code:08X}" for code in numbers[: count.value]] == device["event_ids"]
    assert dcmi.code("get_device_errorcode_string", 2, 0, U(0x8C0A4E00), text, 13) == 0
    assert text.value == b"The device's"
    processes = (Process * 32)()
    assert dcmi.code("get_device_resource_info", 2, 0, processes, c.byref(count)) == 0
    assert [(p.pid, p.memory) for p in processes[: count.value]] == [
        (p["pid"], p["memory_bytes"]) for p in device["processes"]
    ]
    ecc = (U * 9)(*[77] * 9)
    assert dcmi.code("get_device_ecc_info", 2, 0, 2, ecc) == 0
    assert list(ecc) == [1, 9, 0, 9, 0, 0, 0, 77, 77]
    assert len({bytes(dcmi.get("device_die_v2", d, 0, 1, kind=U * 5)) for d in range(8)}) == 8
    assert [dcmi.get(f"device_{n}", 2, 0) for n in ("boot_status", "network_health")] == [16, 0]


def test_ids_on_cards_of_two_chips(npu, dcmi):
    npu.ok("init --preset 310p3-duo --yes")
    first, second, third = c.c_int(), c.c_int(), c.c_int()
    assert dcmi.get("device_num_in_card", 1792) == 2
    assert dcmi.code("get_device_logic_id", c.byref(first), 1792, 1) == 0 and first.value == 3
    assert dcmi.get("device_phyid_from_logicid", 3) == 3
    assert dcmi.code("get_card_id_device_id_from_logicid", c.byref(first), c.byref(second), 4) == 0
    assert (first.value, second.value) == (2048, 0)
    assert dcmi.code("get_device_id_in_card", 1792, *map(c.byref, (first, second, third))) == 0
    assert (first.value, second.value, third.value) == (2, 2, -1)
    assert [dcmi.get("device_type", 1792, chip) for chip in range(3)] == [0, 0, 1]
    assert (
        dcmi.fails("device_hbm_info", 1792, 0) == dcmi.fails("device_power_info", 1792, 0) == -8255
    )


def test_a_card_with_no_hbm_gives_its_memory_and_power_by_other_calls(npu, dcmi):
    npu.ok("init --preset 310p3-duo --yes --clock manual")
    npu.ok("alloc 4G -i 1")
    device, wide = npu.device(1), c.c_uint64
    kind = structure(size=wide, free=wide, mhz=U, pages=c.c_ulong * 3, percent=U)
    ddr = dcmi.get("device_memory_info_v3", 1536, 1, kind=kind)
    assert (ddr.size, ddr.size - ddr.free) == (43693, device["memory"]["used_bytes"] // MIB)
    assert (list(ddr.pages), ddr.percent) == ([2048, 2048, 0], 12)
    older = dcmi.get("device_memory_info_v2", 1536, 1, kind=structure(size=wide, mhz=U, percent=U))
    assert (older.size, older.percent) == (43693, 12)
    watts = c.c_int()
    assert dcmi.code("mcu_get_power_info", 1536, c.byref(watts)) == 0
    assert watts.value == round(10 * device["card_power_w"])


def test_failures_have_the_real_codes(npu, dcmi):
    for kind, device in (("card-drop", 1), ("query-failure", 2), ("device-busy", 3)):
        npu.ok(f"inject {kind} -i {device}")
    assert dcmi.code("init") == -8020
    assert [dcmi.fails("device_temperature", card, 0) for card in (9, 1, 2)] == [
        -8007,
        -8012,
        -8010,
    ]
    health, count = U(), c.c_int()
    assert dcmi.code("get_device_health", 2, 0, c.byref(health)) == -8010 and health.value == 4
    assert dcmi.code("get_device_temperature", 0, 0, None) == -8001
    assert dcmi.code("get_card_list", c.byref(count), (c.c_int * 2)(), 2) == -8001
    assert dcmi.fails("device_utilization_rate", 0, 0, 99) == -8001
    assert dcmi.fails("device_aicore_info", 0, 0) == dcmi.raw.dcmiv2_init() == -8255


def test_logic_ids_stay_for_a_running_process_and_a_new_one_numbers_afresh(npu, dcmi):
    assert dcmi.get("device_logicid_from_phyid", 5) == 5
    npu.ok("inject card-drop -i 2")
    eventually(lambda: dcmi.fails("device_health", 2, 0) == -8012)
    assert dcmi.fails("device_phyid_from_logicid", 2) == -8012
    assert dcmi.get("device_logicid_from_phyid", 5) == dcmi.get("device_phyid_from_logicid", 5) == 5
    program = """if True:
        import ctypes
        ctypes.CDLL("libdcmi.so").dcmi_get_device_logic_id(number := (ctypes.c_int * 1)(), 5, 0)
        print(*number)
    """
    assert under_exec(npu, sys.executable, "-c", program).stdout == "4\n"


def test_what_mindcluster_asks_beside_the_readings(npu, dcmi):
    npu.ok("job start train -i 3 --virtual")
    text, (address, mask) = c.create_string_buffer(64), ((U8 * 20)() for _ in range(2))
    assert dcmi.code("get_dcmi_version", text, 64) == 0 and text.value == b"25.5.1"
    assert dcmi.code("get_device_ip", 3, 0, 1, 0, address, mask) == 0
    assert (address[:4], mask[:4], address[16:]) == ([192, 0, 2, 13], [255, 255, 255, 0], [0] * 4)
    assert dcmi.get("device_gateway", 3, 0, 1, 0, kind=U8 * 20)[:4] == [192, 0, 2, 1]
    label = dcmi.get("card_elabel_v2", 3, kind=c.c_char * 256 * 5)
    assert (label[2].value, label[4].value.decode()) == (b"Huawei", npu.device(3)["serial_number"])
    rates = [dcmi.get("device_utilization_rate", 3, 0, selector) for selector in (14, 12, 2, 13)]
    assert dcmi.get("device_multi_utilization_rate", 3, 0, kind=U * 12)[:4] == rates
    assert rates[0] == 90 and dcmi.code("get_product_type", 3, 0, text, 64) == -8255


def test_a_duo_s_chip_does_not_pass_for_an_a3(npu, dcmi):
    npu.ok("init --preset 310p3-duo --yes")
    text = c.create_string_buffer(64)
    assert dcmi.code("get_product_type", 1536, 0, text, 64) == 0 and text.value == b"Atlas 300I Duo"
    assert dcmi.get("device_board_info", 1536, 0, kind=U * 4)[0] != 0xB1
    assert dcmi.get("device_board_id", 1536, 0) != 0xB1
    assert "0xb1" in npu.ok("smi info -t board -i 1536")


def test_a_severity_filter_passes_that_level_and_higher(npu, dcmi):
    event, wanted = Event(), Filter(2, 0, 1)
    assert dcmi.code("get_fault_event", -1, -1, 0, wanted, c.byref(event)) == -8006
    npu.ok("inject ecc-correctable -i 3")
    npu.ok("inject fw-hang -i 4")
    assert dcmi.code("get_fault_event", -1, -1, 30_000, wanted, c.byref(event)) == 0
    assert (event.fault.device, event.fault.severity) == (4, 2)


def test_it_is_never_a_second_behind_even_when_only_time_passes(npu, dcmi):
    npu.ok("init --yes")
    cool = dcmi.get("device_temperature", 0, 0)
    npu.ok("clock set --speed 600")
    npu.ok("job start train -i 0 --virtual")
    time.sleep(0.9)
    assert dcmi.get("device_utilization_rate", 0, 0, 2) == 90
    assert dcmi.get("device_temperature", 0, 0) > cool + 20


def test_threads_get_their_own_answers_and_a_hang_stops_only_its_caller(npu, dcmi):
    npu.ok("inject smi-hang -i 7")
    buses = [int(device["bus_id"][5:7], 16) for device in npu.json("info")["devices"]]

    def read(card):
        return {dcmi.get("device_pcie_info_v2", card, 0, kind=Pcie).bus for _ in range(200)}

    with ThreadPoolExecutor(9) as pool:
        hung = pool.submit(dcmi.get, "device_health", 7, 0)
        try:
            assert list(pool.map(read, range(8))) == [{bus} for bus in buses]
            assert not hung.done()
        finally:
            assert dcmi.code("set_device_reset", 7, 0, 1) == 0
        assert hung.result(30) == 0


def test_events_wait_for_a_reader(npu, dcmi):
    event = Event()
    assert dcmi.code("get_fault_event", -1, -1, 0, Filter(), c.byref(event)) == -8006
    npu.ok("inject 8C0A4E00 -i 3")
    assert dcmi.code("get_fault_event", -1, -1, 30_000, Filter(), c.byref(event)) == 0
    fault = event.fault
    assert (fault.id, fault.device, fault.severity, fault.time) == (0x8C0A4E00, 3, 1, 1767225600000)


def test_a_subscriber_hears_what_it_asked_for_as_it_is_raised_and_recovers(npu):
    # In a process of its own, since a subscription never ends.
    program = """if True:
        import ctypes as c, time
        from tests.faces.test_library import Event, Filter

        @c.CFUNCTYPE(None, c.POINTER(Event))
        def handler(event):
            fault = event[0].fault
            print(f"{fault.id:X} {fault.device} {fault.assertion}", flush=True)

        library, wanted = c.CDLL("libdcmi.so"), Filter(1, 0x8C0A4E00)
        print(library.dcmi_subscribe_fault_event(4, 0, wanted, handler), flush=True)
        time.sleep(60)
    """
    with npu.spawn("exec --", sys.executable, "-c", program, cwd=ROOT) as subscriber:
        try:
            assert subscriber.stdout.readline() == "0\n"
            npu.ok("inject 8C2FA001 -i 4")
            npu.ok("inject 8C0A4E00 -i 3,4")
            assert subscriber.stdout.readline() == "8C0A4E00 4 1\n"
            npu.ok("reset -i 4 --yes")
            assert subscriber.stdout.readline() == "8C0A4E00 4 0\n"
        finally:
            subscriber.kill()


def test_a_program_that_forks_is_served_and_leaves_no_process(npu):
    program = """if True:
        import ctypes, os
        library, number = ctypes.CDLL("libdcmi.so"), ctypes.c_int()
        assert library.dcmi_init() == 0
        child = os.fork()
        card = 5 if child else 6
        for _ in range(300):
            assert library.dcmi_get_device_logic_id(ctypes.byref(number), card, 0) == 0
            assert number.value == card
        if child:
            assert os.wait() == (child, 0)
    """
    variables = {**os.environ, "NPU_TEST_STATE": str(npu.state)}
    done = under_exec(npu, sys.executable, "-c", program, env=variables)
    assert (done.returncode, done.stderr) == (0, "")
    eventually(lambda: not services(npu))


def test_a_state_that_is_gone_fails_and_a_killed_service_is_replaced(npu, dcmi):
    assert dcmi.code("init") == 0
    [service] = services(npu)
    service.kill()
    eventually(lambda: not services(npu))
    assert dcmi.code("init") == 0
    npu.state.unlink()
    eventually(lambda: dcmi.fails("device_temperature", 0, 0) == -8005)


def test_it_compiles_without_warnings(tmp_path):
    from npucli.faces import dcmi

    source = os.path.join(dcmi.__path__[0], "libdcmi.c")
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run([*C.find_compiler(), *flags, source], check=True)
