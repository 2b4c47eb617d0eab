"""What a rank prints when the runtime gives it an error code: on its console, and in its plog.

A line may name `pid`, `device`, `rank`, `ranks`, `peer`, `code`, `reason`, `time` and `second`.
The shapes follow public captures. Where none has a code, the general shape stands for it.
"""

from msgspec import Struct

from npucli.catalog.runtime_codes import (
    AICORE_TIMEOUT,
    FFTS_PLUS_TIMEOUT,
    HBM_MULTI_BIT_ECC_ERROR,
    LINK_ERROR,
    LOST_HEARTBEAT,
    MEMORY_ALLOCATION,
)

_PTA = (
    "[ERROR] {second} (PID:{pid}, Device:{device}, RankID:{rank}) ERR00100 PTA call acl api failed"
)
_RAISED = "RuntimeError: NPU function error: aclrtSynchronizeStream, error code is {code}"
_WHY = (
    "        rtStreamSynchronize execute failed, reason=[{reason}]"
    "[FUNC:FuncErrorReason][FILE:error_message_manage.cc][LINE:53]"
)
_RESULT = "runtime result = {code}[FUNC:ReportCallError][FILE:log_inner.cpp][LINE:162]"
_INNER = (
    "EH9999: Inner Error!",
    _WHY,
    "EH9999[PID: {pid}] {time} (EH9999):  synchronize stream failed, " + _RESULT,
)
_RUNTIME = "[ERROR] RUNTIME({pid},python3):{time} "
_HCCL = "[ERROR] HCCL({pid},python3):{time} "
_FAILED_CALL = (
    _RUNTIME + "[api_c.cc:1213]{pid} rtStreamSynchronize:ErrCode={code}, desc=[{reason}],"
    " InnerCode=0x7150000"
)
_ECC = (
    "HBM MULTI BIT ECC, Uncorrectable ECC, device_id={device}, event_id=0x80e01801."
    "[FUNC:ProcHBMRas][FILE:stars_engine.cc]"
)


class Printed(Struct, frozen=True):
    console: tuple[str, ...]
    plog: tuple[str, ...]


GENERAL = Printed((_RAISED, _PTA, *_INNER), (_FAILED_CALL,))

BY_CODE = {
    LOST_HEARTBEAT: Printed(
        (
            _RAISED,
            _PTA,
            "[PID: {pid}] {time} Device_Absent/Abnormal(EL0001): Device not found or invalid.",
            "        TraceBack (most recent call last):",
            "        Device[{device}] lost heartbeat."
            "[FUNC:SyncTask][FILE:direct_hwts_engine.cc][LINE:407]",
            "        wait for compute device to finish failed, " + _RESULT,
        ),
        (
            _RUNTIME + "[direct_hwts_engine.cc:407]{pid} SyncTask:Device[{device}] lost heartbeat.",
            _FAILED_CALL,
        ),
    ),
    AICORE_TIMEOUT: Printed(
        (_RAISED, _PTA, "[Error]: The aicore execution times out.", *_INNER),
        (
            _RUNTIME + "[task_info.cc:1754]{pid} PreCheckTaskErr:report error module_type=5,"
            " module_name=EZ9999",
            _RUNTIME + "[task_info.cc:1678]{pid} PrintErrorInfoForDavinciTask:Aicore kernel"
            " execute failed, device_id={device}, errorStr: timeout or trap error.",
            _FAILED_CALL,
        ),
    ),
    HBM_MULTI_BIT_ECC_ERROR: Printed(
        (_RAISED, _PTA, f"        {_ECC}", *_INNER),
        (_RUNTIME + "[stars_engine.cc:1432]{pid} ProcHBMRas:" + _ECC, _FAILED_CALL),
    ),
    MEMORY_ALLOCATION: Printed(
        (
            "RuntimeError: NPU out of memory. (NPU {device}; error code is {code})",
            _PTA,
            "EL0004: [PID: {pid}] {time} Failed to allocate memory.",
        ),
        (_FAILED_CALL.replace("rtStreamSynchronize", "rtMalloc"),),
    ),
    FFTS_PLUS_TIMEOUT: Printed(
        (
            _RAISED,
            _PTA + ".",
            "EI0002: [PID: {pid}] {time} The wait execution of the Notify register times out."
            " Reason: The Notify register has not received the Notify record from remote rank:"
            " [{peer}]. base information: [taskType[Notify Wait], tag[AllReduce_group_name_0]]."
            " group information: [group:[group_name_0], rankSize[{ranks}], rankId[{rank} {peer}]]",
        ),
        (
            _HCCL + "[task_exception_handler.cc:905] [{pid}][TaskExceptionHandler][Callback]Task"
            " run failed, base information is taskType[Notify Wait], remote rank:[{peer}]",
            _FAILED_CALL,
        ),
    ),
    LINK_ERROR: Printed(
        (_RAISED, _PTA + ".", "EI0013: [PID: {pid}] {time} An RDMA transfer failed: error cqe."),
        (
            _HCCL + "[heartbeat.cc:1211] [{pid}][Heartbeat]error cqe, status[12],"
            " localDevice[{device}], remote rank:[{peer}]",
            _FAILED_CALL,
        ),
    ),
}

STARTED = (
    "[INFO] RUNTIME({pid},python3):{time} [api_impl.cc:2318]{pid} SetDevice:device_id={device}",
)
# For a job of several ranks.
JOINED = (
    "[INFO] HCCL({pid},python3):{time} [topoinfo_detect.cc:506] [{pid}][HCCL_TRACE][Flat]SetupAgent"
    " rankNum[{ranks}], rank[{rank}], rootInfo identifier[{job}], server[{node}],"
    " serverPort[60000]deviceType[2], logicDevId[{device}], phydevId[{device}],"
    " deviceIp[{address}]",
)
