#!/usr/bin/env bash
# An example runbook, on `npu ... --json` and jq. It is called on the alert's node, with
# Alertmanager's webhook body in $NPU_ALERT_FILE. It reads before it acts, takes the smallest remedy
# that fits, and never resets a group. What nodes share, it leaves to a ticket.
#
#     npu drill run --all -- examples/remediate.sh
#     npu chaos --days 30 --seed 7 -- examples/remediate.sh
set -uo pipefail
HOT_INLET_C=35
STAMPS=/var/tmp/remediate

say() { echo "$*"; }
act() { say "npu $*"; npu --json "$@" >/dev/null; }
label() { jq -r ".commonLabels.$1 // empty" "$NPU_ALERT_FILE"; }
is_recent() { [ -e "$STAMPS/$1" ] && [ -n "$(find "$STAMPS/$1" -mmin "-$2")" ]; }
# Succeeds unless it has within the last hour, for the same name.
once() { ! is_recent "$1" 60 && touch "$STAMPS/$1"; }
# Whether a jq condition holds for the device under examination.
is() { jq -e "$1" <<<"$device" >/dev/null; }

# An isolated chip resets without the rest of its HCCS group, and gets no job halfway through.
offline() {
    local id=$1
    shift
    act isolate -i "$id" --reason "remediate.sh is at work" && act "$@" -i "$id" --force --yes
    act isolate --undo -i "$id"
}

# Reads the device, with its active events, into $device.
examine() {
    device=$(jq -s '.[0].devices[0] + {events: .[1].errors}' \
        <<<"$(npu info -i "$1" --json; npu errors -i "$1" --active --json)")
}

recover_lost() {
    act reboot --yes
    examine "$1"
    if is '.state == "lost"'; then offline "$1" repair card; fi
}

# An event that a reset brings straight back is in the card.
reset_or_replace() {
    offline "$1" reset
    examine "$1"
    if is 'any(.events[].handling; test("Restart"))'; then offline "$1" repair card; fi
}

load_firmware() {
    for _ in 1 2 3; do act fw-load -i "$1" && return; done
    offline "$1" repair card
}

# The first rule that fits is the cure.
treat() {
    local id=$1
    examine "$id"
    if is '.state == "lost"'; then
        recover_lost "$id"
    elif is '.throttled_by == "temperature" or any(.events[].name; test("OVER_TEMP|THERMAL"))'; then
        act repair fan -i "$id"
        examine "$id"
        if is '.state == "halted"'; then offline "$id" reset; fi
    elif is 'any(.events[]; .handling == "SeparateNPU")'; then
        offline "$id" repair card
    elif is '(.isolation_reason // "") | test("80E01801")'; then
        offline "$id" repair card
    elif is 'any(.events[]; .name == "POWER_SHUTDOWN")'; then
        act repair supply -i "$id"
        offline "$id" reset
    elif is '.firmware_compatible == false or .state == "unavailable"'; then
        load_firmware "$id"
    elif is '.health == "UNKNOWN" or any(.events[].handling; test("RestartNPU"))'; then
        reset_or_replace "$id"
    elif [[ $alert == NpuPauseStorm && $alerted == "$id" ]]; then
        offline "$id" reset
    elif [[ $alert == NpuLightLow && $alerted == "$id" ]]; then
        act repair optic -i "$id"
    elif is '.link.state == "degraded"' || [[ $alert == NpuLink* && $alerted == "$id" ]]; then
        act repair link -i "$id"
        act isolate --undo -i "$id"
    elif is 'any(.events[].handling; test("RestartRequest|RestartBusiness"))'; then
        # The scheduler's restart is the retry. An event that outlasts it is stuck.
        sleep 200
        examine "$id"
        if is '(.isolated | not) and any(.events[].handling; test("^Restart"))'; then
            reset_or_replace "$id"
        fi
    fi
}

# A dead job's devices should be empty. What is still on them keeps it from starting.
clear_dead_jobs() {
    local jobs id pid
    jobs=$(npu job list --json)
    for id in $(jq '.jobs[] | select(.pid == null) | .devices[]' <<<"$jobs"); do
        for pid in $(npu info -i "$id" --json |
            jq --argjson live "$(jq '[.jobs[].pid]' <<<"$jobs")" '[.devices[0].processes[].pid] - $live | .[]'); do
            say "kill $pid"
            # A listed process that cannot be killed is dead, and only a reset frees its memory.
            kill -9 "$pid" || offline "$id" reset
        done
    done
}

restart_if_leaking() {
    local before
    before=$(npu info -i "$1" --json | jq '.devices[0].memory.used_bytes')
    sleep 60
    examine "$1"
    if is ".memory.used_bytes > $before"; then
        act job restart "$(jq '.processes | max_by(.memory_bytes).pid' <<<"$device")"
    fi
}

mask_bad_cores() {
    local id cores
    npu diag --level 2 --json |
        jq -r '.devices[] | .id as $id | .tests[] | select(.cores != []) | "\($id) \(.cores | join(","))"' |
        while read -r id cores; do
            examine "$id"
            act set core-mask "$(jq -r --arg new "$cores" '.masked_cores + [$new] | join(",")' <<<"$device")" -i "$id"
            act job restart "$(jq '.processes[0].pid' <<<"$device")"
        done
}

# What many nodes share comes first: one fault there raises alerts on all of them.
# It fails if the fabric is well.
hand_over_fabric() {
    local option place nodes found=1
    while read -r option place nodes; do
        found=0
        npu ticket list --active --json | jq -e --arg place "$place" 'any(.tickets[]; .place == $place)' >/dev/null && continue
        if [ -n "$nodes" ]; then act nodes drain --node "$nodes" --yes; fi
        if [ "$option" = --storage ]; then place=; fi
        act ticket open "$option" $place "$alert on $(label node)"
    done < <(npu fabric --node all --json | jq -r --argjson hot "$HOT_INLET_C" '
        (.switches[] | select(.state == "down") | "--switch \(.name) \(.nodes | join(","))"),
        (.racks[] | select(.state == "down" or .inlet_c > $hot) | "--rack \(.name) \(.nodes | join(","))"),
        (select(.storage == "down") | "--storage storage-0")')
    return $found
}

# A job's alert does not say which of its nodes is at fault. Trials in halves do.
drain_suspect() {
    local node
    once trials || return
    node=$(npu diag --level 2 --node all --json | jq -r 'first(.across.suspects[] | select(.nodes == [.name]).name)')
    if [ -n "$node" ]; then act nodes drain --node "$node" --yes; fi
}

mkdir -p "$STAMPS"
# The rest of a storm needs nothing more.
if is_recent fabric 10; then exit 0; fi
read -r alert fingerprint summary < <(jq -r '.alerts[0] // {} |
    "\(.labels.alertname) \(.fingerprint) \(.annotations.summary)"' "$NPU_ALERT_FILE")
say "alert: $summary"
if [ "$alert" != null ] && ! once "$fingerprint" && ! once "$fingerprint-again"; then
    say "it keeps coming back, and needs a person"
    exit 0
fi
if [ -n "$(label node)" ] && hand_over_fabric; then
    touch "$STAMPS/fabric"
    exit 0
fi
# A real alert names its chip by the physical id, which need not be the device's.
alerted=$(npu info --json | jq --arg id "$(label id)" '.devices[] | select(.physical_id | tostring == $id).id')

# Hardware first. An alert about a job does not say which device is at fault, so look at them all.
suspects=$(npu info --json | jq '.devices[] | select(.health != "OK" or .state != "ready"
    or .throttled_by == "temperature" or ((.isolation_reason // "") | test("80E01801"))).id')

# The scheduler cannot tell a hung job from a busy one. Its log is read first, for the record.
npu job list --json | jq -r '.jobs[] | select(.state == "hung").pid' | while read -r pid; do
    npu job logs "$pid" -n 5
    kill "$pid"
done

for id in $(printf '%s\n' $suspects $alerted | sort -nu); do treat "$id"; done

case $alert in
JobDown) clear_dead_jobs ;;
JobSlow) if [ -n "$(label node)" ]; then drain_suspect; fi ;;
JobWrongResults) mask_bad_cores ;;
NpuMemoryLeak | NpuMemoryNearlyFull) restart_if_leaking "$alerted" ;;
esac

say "now: $(npu health --json | jq -r '"\(.verdict), \(.reason)"')"
