"""The part of `npu diag` that spans nodes: its search, and what to do about each finding."""

from collections.abc import Sequence

from npucli.nodesets import compress
from npucli.world.bisection import Search, Suspect
from npucli.world.findings import Across, Culprit, GroupTrial
from npucli.world.trials import Tester
from npucli.world.world import World

_SETTINGS = (
    "its ports (`hccn_tool`: -link, -stat, -tls, -netdetect, -mtu, -ip) and its CANN version"
)
_STEPS = {
    "leaf": "Every node under it fails alike. See `npu fabric`, and the ports' pause frames.",
    "spine": "Each leaf does well by itself, and with no other. See the spines in `npu fabric`.",
    "pod": "Its nodes pass alone, and are slow together. See its plane in `npu fabric`.",
    "rack": "Every node in it fails alike. See its power and its air in `npu fabric`.",
}


def search(world: World, devices: dict[int, list[int]], level: int) -> Across | None:
    """`devices` are those of each node. Only like nodes can run a job together."""
    alike: dict[tuple[str, tuple[int, ...]], list[int]] = {}
    for number, own in devices.items():
        if (chip := world.node(number).definition.chip).links.network_port:
            alike.setdefault((chip.name, tuple(own)), []).append(number)
    culprits, trials, rounds = list[Culprit](), list[GroupTrial](), 0
    for (_, ids), nodes in alike.items():
        # With one rank on each node, a super pod's plane is all that a trial's time shows.
        thin, whole = (
            Search(Tester(world, some, is_long=level > 2).run, world.topology)
            for some in (ids[:1], ids)
        )
        found = thin.planes(nodes)
        found += whole.suspects([*{*nodes}.difference(*(each.nodes for each in found))])
        culprits += [_culprit(world, each, ids, level) for each in found]
        trials += [
            GroupTrial(compress(map(world.name_of, group)), trial.result, trial.detail)
            for group, trial in (*thin.trials.items(), *whole.trials.items())
        ]
        rounds = max(rounds, thin.rounds + whole.rounds)
    is_narrowed = any(culprit.devices for culprit in culprits)
    return Across(culprits, trials, rounds + is_narrowed) if trials else None


def _culprit(world: World, suspect: Suspect, ids: Sequence[int], level: int) -> Culprit:
    names, place, devices = list(map(world.name_of, suspect.nodes)), suspect.place, []
    name = compress(names)
    if place:
        name, step = "spines" if place.tier == "spine" else place.name, _STEPS[place.tier]
    elif suspect.is_unsure:
        step = (
            "The trials cannot tell these apart. See `npu fabric`, and test them with more nodes."
        )
    elif suspect.fails_alone:
        testers = {device: Tester(world, [device], is_long=level > 2) for device in ids}
        devices = [d for d, tester in testers.items() if tester.run(suspect.nodes).result != "pass"]
        step = (
            f"Move its work (`npu nodes drain --node {name}`), then see `npu health --node {name}`."
        )
        is_stuck = suspect.trial.result == "stuck"
        step += " Read its dmesg too." if is_stuck else " If nothing explains it, replace the card."
    else:
        step = f"It passes alone. Compare {_SETTINGS} with a sound node's."
    return Culprit(
        name=name,
        nodes=names,
        result=suspect.trial.result,
        detail=suspect.trial.detail,
        next_step=step,
        devices=devices,
    )
