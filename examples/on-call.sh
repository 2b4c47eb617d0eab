#!/usr/bin/env bash
# An example runbook that uses only what a real node has. It is called on the alert's node, with
# Alertmanager's webhook body in $NPU_ALERT_FILE. It reads before it acts, and tries each remedy once
# an hour. It opens a ticket for a broken part, and pages a person for what it cannot explain.
# on_call.py does the same in Python.
#
#     npu drill run --all --real-tools -- ./on-call.sh
set -u
PAGER_URL=${PAGER_URL:-https://pager.example/page}
TICKET_URL=${TICKET_URL:-https://tickets.example/open}
FIRMWARE=(/opt/packages/Ascend-hdk-npu-firmware_*.img)
STAMPS=/var/tmp/on-call
TOO_HOT_C=95
HOT_INLET_C=35
HBM_MULTI_BIT_ECC=80E01801
LINK_DOWN=81078603

label() { grep -o "\"$1\": *\"[^\"]*\"" "$NPU_ALERT_FILE" | head -n 1 | cut -d '"' -f 4; }

# Succeeds unless it has within the last hour, for the same name.
once() {
    [ -z "$(find "$STAMPS" -name "$1" -mmin -60)" ] && touch "$STAMPS/$1"
}

page() {
    echo "needs a person: $*"
    if once "page-${*// /-}"; then curl -fsS -o /dev/null -d "$(hostname): $*" "$PAGER_URL"; fi
}

# The first argument names the part: id=3 for a chip of this node, or place=leaf-0.
ticket() {
    echo "needs a technician: $*"
    if once "ticket-$1"; then curl -fsS -o /dev/null -d "$1" --data-urlencode "text=$2" "$TICKET_URL"; fi
}

# In a cluster, the scheduler then moves this node's jobs. A lone server has nowhere to send them.
drain() {
    [ -n "$(label node)" ] || return 0
    systemctl stop kubelet
    pids_on "$@" | xargs -r kill
}

# A line for each chip: card, chip, health, temperature, bus id, AI Core use, memory in use.
chips() {
    npu-smi info | awk -F '|' '
        $3 ~ /:.*\./ { split($2, id, " "); n = split($4, use, "[ /]+")
                       print card, id[1], health, temp, $3, use[2], use[n - 2] }
        { split($2, id, " "); split($4, heat, " "); card = id[1]; health = $3; temp = heat[2] }'
}

pids_on() {
    npu-smi info | awk -F '|' -v want="$1 $2" '
        $3 ~ /^ *[0-9]+ *$/ { split($2, id, " "); if (id[1] " " id[2] == want) print $3 + 0 }'
}

alerted_chip() { chips | grep -i "$(label pcie_bus_info)"; }

is_link_down() { hccn_tool -i "$1" -link -g | grep -q DOWN; }

# Move the work off the alert's chip, and have somebody look at it.
hand_over() {
    local card chip
    read -r card chip _ < <(alerted_chip) && drain "$card" "$chip"
    ticket "id=$(label id)" "$1"
}

# Cables do not fail together. With every port down, it is the switch.
treat_switch() {
    local id
    for id in $(ls /dev | sed -n 's/^davinci\([0-9]*\)$/\1/p'); do
        is_link_down "$id" || return 1
    done
    touch "$STAMPS/switch"
    page "every port is down, so see this node's switch"
    return 0
}

treat_heat() {
    local card chip inlet_c
    inlet_c=$(ipmitool sdr | awk -F '|' '/Inlet/ { print $2 + 0 }')
    if ((inlet_c > HOT_INLET_C)); then
        read -r card chip _ < <(alerted_chip) && drain "$card" "$chip"
        page "the inlet air is at $inlet_c C"
    else
        hand_over "$(label summary)"
    fi
}

reset_chip() {
    if once "reset-$1-$2"; then
        yes | npu-smi set -t reset -i "$1" -c "$2"
    elif [[ -n $(label id) && $(alerted_chip) == "$1 $2 "* ]]; then
        hand_over "it failed again after a reset"
    else
        page "card $1 chip $2 failed again after a reset"
    fi
}

load_firmware() {
    local index
    index=$(npu-smi info -m | awk -v card="$1" -v chip="$2" '$1 == card && $2 == chip { print $3 }')
    for _ in 1 2 3; do upgrade-tool --device_index "$index" --path "${FIRMWARE[-1]}" && return; done
    page "card $1 takes no firmware"
}

# Each of these three returns 0 if it found something to do.

# While another container holds a chip, npu-smi fails for all. The job's log says which it is.
treat_holder() {
    local device
    npu-smi info 2>&1 | grep -q -e -8020 || return 1
    device=$(tail -qn 1 /var/log/jobs/*/* | sed -n 's/.*[Dd]evice \([0-9]*\).*-8020.*/\1/p' | head -n 1)
    if [ -n "$device" ]; then fuser -k "/dev/davinci$device"; else page "a chip is held"; fi
    return 0
}

# The gravest first: a chip that only warns is often the victim of another.
treat_unhealthy() {
    local card chip health temp rest report
    read -r card chip health temp rest < <(chips | awk '
        $3 != "OK" && ($3 != "Warning" || $6 == 0) { print ($3 == "Warning"), $0 }' |
        sort -n | cut -d ' ' -f 2-) || return 1
    report=$(npu-smi info -t health -i "$card" -c "$chip")
    # A link that is down has alerts of its own.
    [[ $report != *$LINK_DOWN* ]] || return 0
    echo "card $card chip $chip:$report"
    if npu-smi info -t board -i "$card" | grep -q 'Compatibility *: NOK'; then
        load_firmware "$card" "$chip"
    elif [[ $temp =~ ^[0-9]+$ ]] && ((temp >= TOO_HOT_C)); then
        echo "it is too hot, which has alerts of its own"
    elif [[ $report == *$HBM_MULTI_BIT_ECC* && -n $(pids_on "$card" "$chip") ]]; then
        # The bad page is retired once nothing holds it.
        pids_on "$card" "$chip" | xargs kill
    elif [ "$health" = Warning ]; then
        # The scheduler's restart is the retry. An event that outlasts it, and the five minutes
        # of a passing notice, is stuck.
        sleep 310
        if chips | grep -qE "^$card $chip +Warning +[^ ]+ +[^ ]+ +0 "; then reset_chip "$card" "$chip"; fi
    else
        reset_chip "$card" "$chip"
    fi
    return 0
}

# A process that holds a chip and computes nothing keeps its job from starting again.
treat_idle_holder() {
    local card chip pid
    while read -r card chip; do
        for pid in $(pids_on "$card" "$chip"); do
            # A listed process that no longer exists has left memory that only a reset frees.
            kill "$pid" || reset_chip "$card" "$chip"
            return 0
        done
    done < <(chips | awk '$6 == 0 { print $1, $2 }')
    return 1
}

treat_missing() {
    if lspci -D | grep -qi "$(label pcie_bus_info)"; then
        page "the cards are on the bus, and the driver does not see them"
    elif once reboot; then
        reboot
    else
        hand_over "it is off the bus again after a reboot"
    fi
}

treat_leak() {
    local card chip before after
    read -r card chip _ _ _ _ before < <(alerted_chip) || return
    sleep 60
    read -r _ _ _ _ _ _ after < <(alerted_chip) || return
    if ((after > before)); then pids_on "$card" "$chip" | xargs -r kill; fi
}

mkdir -p "$STAMPS"
alert=$(label alertname)
# The rest of a dead switch's storm needs nothing more.
if [ -e "$STAMPS/switch" ] && [ -n "$(find "$STAMPS/switch" -mmin -10)" ]; then exit 0; fi
if [ "$alert" = JobDown ] && ! once job && ! once job-again && ! once job-once-more; then
    page "a job keeps going down"
    exit 0
fi
echo "$alert: $(label summary)"
dmesg | grep -iE 'ascend|devdrv' | tail -n 5

case $alert in
NpuMissing) treat_missing ;;
NpuMemoryLeak | NpuMemoryNearlyFull) treat_leak ;;
NpuUnhealthy | NpuUncorrectableEcc | NpuNotAnswering)
    if is_link_down "$(label id)"; then treat_switch; else treat_unhealthy; fi
    ;;
NpuLinkDown) treat_switch || hand_over "$(label summary)" ;;
NpuLinkFlapping | NpuLinkDegraded | NpuLightLow | NpuPagesRetired) hand_over "$(label summary)" ;;
NpuOverheating | NpuThrottled) treat_heat ;;
NpuPauseStorm) read -r card chip _ < <(alerted_chip) && reset_chip "$card" "$chip" ;;
JobDown | NpuMemoryHeldIdle)
    treat_holder || treat_unhealthy || treat_idle_holder || page "a job is down on sound chips"
    ;;
*) if [ "$(label severity)" != info ]; then page "$alert $(label id)"; fi ;;
esac

echo "not OK now: $(chips | awk '$3 != "OK" { print $1 "/" $2 }' | xargs)"
