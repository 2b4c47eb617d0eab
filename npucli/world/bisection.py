"""Finding what spoils a group of nodes, from nothing but trials of halves and pairs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from npucli.catalog.topology import Place, Topology
from npucli.world.trials import Trial

Group = tuple[int, ...]
# One that is this many times slower than the others of its leaf is what slows them (ours).
_OUTLIER = 3


class Suspect(Struct, frozen=True):
    nodes: Group
    trial: Trial
    # Whether each node fails by itself, and not only with others.
    fails_alone: bool = False
    # What the nodes share, where all of them fail alike. The number of a spine tells nothing.
    place: Place | None = None
    # The trials cannot tell these nodes, or their switches, apart.
    is_unsure: bool = False


class Search:
    """The trials of one round share no node, or only sound ones, and so run at the same time."""

    def __init__(self, run: Callable[[Group], Trial], topology: Topology) -> None:
        self._run, self._topology = run, topology
        self.trials: dict[Group, Trial] = {}
        self.rounds = 0

    def suspects(self, nodes: Sequence[int]) -> list[Suspect]:
        """Take out what is found and try the rest again, since one fault can hide another."""
        found, rest = list[Suspect](), tuple(sorted(nodes))
        while rest and self._failing([rest]):
            smallest = self._smallest_failing(rest)
            more = self._hosts(smallest, rest) or self._switches(rest)
            found += more
            rest = tuple(n for n in rest if not any(n in suspect.nodes for suspect in more))
        return list(self._by_place(found + self._behind_uplinks(rest), nodes))

    def planes(self, nodes: Sequence[int]) -> list[Suspect]:
        """Nodes of one super pod use no ports. If they are slow only together, it is its plane."""
        pods = [pod for pod in self._under("pod", tuple(sorted(nodes))) if pod[1:]]
        return [
            Suspect(pod, self.trials[pod], place=self._topology.place_of("pod", pod[0]))
            for pod in self._failing(pods)
            if self.trials[pod].result == "slow" and not self._failing([(node,) for node in pod])
        ]

    def _failing(self, groups: Sequence[Group]) -> list[Group]:
        new = [group for group in groups if group not in self.trials]
        self.trials |= {group: self._run(group) for group in new}
        self.rounds += bool(new)
        return [group for group in groups if self.trials[group].result != "pass"]

    def _under(self, tier: Literal["leaf", "pod"], nodes: Group) -> list[Group]:
        groups: dict[Place, list[int]] = {}
        for node in nodes:
            groups.setdefault(self._topology.place_of(tier, node), []).append(node)
        return list(map(tuple, groups.values()))

    def _halves(self, group: Group) -> list[Group]:
        """Leaves stay whole for as long as there are several."""
        leaves = self._under("leaf", group)
        middle = sum(map(len, leaves[: len(leaves) // 2])) if leaves[1:] else len(group) // 2
        return [group[:middle], group[middle:]]

    def _smallest_failing(self, whole: Group) -> list[Group]:
        """The groups that fail though their halves, if they have any, pass."""
        smallest, level = list[Group](), [whole]
        while level:
            halves = {group: self._halves(group) if group[1:] else [] for group in level}
            level = self._failing([half for both in halves.values() for half in both])
            smallest += [group for group, both in halves.items() if {*both}.isdisjoint(level)]
        return smallest

    def _behind_uplinks(self, passed: Group) -> list[Suspect]:
        """Short uplinks set the pace of a large group, and so hide a port that is a little slow."""
        leaves = [leaf for leaf in self._under("leaf", passed) if leaf[1:]]
        if self._topology.oversubscription == 1 or not (failing := self._failing(leaves)):
            return []
        if not (sound := [leaf for leaf in leaves if leaf not in failing]):
            return [Suspect(leaf, self.trials[leaf], is_unsure=True) for leaf in failing]
        pairs = {node: self._pair(node, sound[0]) for leaf in failing for node in leaf}
        slow = {*self._failing(list(pairs.values()))}
        found = [Suspect((n,), self.trials[pair]) for n, pair in pairs.items() if pair in slow]
        # Uplinks that are short even for one node hide it from a pair too.
        named = {suspect.nodes[0] for suspect in found}
        unclear = (leaf for leaf in failing if named.isdisjoint(leaf))
        return found + [Suspect(leaf, self.trials[leaf], is_unsure=True) for leaf in unclear]

    def _hosts(self, smallest: list[Group], rest: Group) -> list[Suspect]:
        if alone := [group for group in smallest if not group[1:]]:
            return [Suspect(group, self.trials[group], fails_alone=True) for group in alone]
        doubted = [node for group in smallest for node in group]
        if (sound := self._sound_group(rest)) is None:
            return [Suspect(rest, self.trials[rest], is_unsure=True)]
        pairs = {node: self._pair(node, sound) for node in doubted if node not in sound}
        failing = {*self._failing(list(pairs.values()))}
        leaves = self._under("leaf", rest)
        # If each leaf does well by itself, it is the way between them that fails.
        if leaves[1:] and len(failing) == len(pairs) and not self._failing(leaves):
            return []
        return [Suspect((n,), self.trials[pair]) for n, pair in pairs.items() if pair in failing]

    def _sound_group(self, rest: Group) -> Group | None:
        """The largest that has passed. A node that passes alone has not shown that it connects."""

        def passed() -> list[Group]:
            return [g for g, trial in self.trials.items() if trial.result == "pass" and g[1:]]

        if not passed():
            # Round a ring, a sound pair turns up unless about half of the nodes are bad.
            for start in (0, 1):
                ring = zip(rest[start::2], (*rest, rest[0])[start + 1 :: 2], strict=False)
                self._failing([tuple(sorted(pair)) for pair in ring])
        return max(passed(), key=len, default=None)

    def _pair(self, node: int, sound: Group) -> Group:
        return tuple(sorted((node, min(sound, key=lambda other: abs(other - node)))))

    def _switches(self, rest: Group) -> list[Suspect]:
        """A whole leaf with one node of another fills the uplinks of that leaf alone."""
        leaves = bad = self._under("leaf", rest)
        tried: dict[Group, Group] = {}
        for step in (1, -1):
            others = (leaves[(leaves.index(leaf) + step) % len(leaves)] for leaf in bad)
            tried = {a: tuple(sorted({*a, b[0]})) for a, b in zip(bad, others, strict=True)}
            groups = list(tried.values())
            failing = {*self._failing(groups[::2]), *self._failing(groups[1::2])}
            bad = [leaf for leaf in bad if tried[leaf] in failing]
        if not bad or not leaves[1:]:
            return [Suspect(rest, self.trials[rest], is_unsure=True)]
        if bad[1:] and all(leaf in bad for leaf in leaves if len(leaf) >= min(map(len, bad))):
            return [Suspect(rest, self.trials[rest], place=Place("spine", 0))]
        return [
            Suspect(leaf, self.trials[tried[leaf]], place=self._topology.place_of("leaf", leaf[0]))
            for leaf in bad
        ]

    def _by_place(self, found: list[Suspect], tested: Sequence[int]) -> Iterator[Suspect]:
        """A rack fails where all its nodes do alone, and a leaf where all its nodes do in pairs."""
        together: dict[Place, list[Suspect]] = {}
        for suspect in found:
            if suspect.place or suspect.nodes[1:]:
                yield suspect
            else:
                place = self._topology.place_of(
                    "rack" if suspect.fails_alone else "leaf", *suspect.nodes
                )
                together.setdefault(place, []).append(suspect)
        for place, each in together.items():
            worst, *others = sorted(each, key=lambda suspect: suspect.trial.share)
            there = {*self._topology.nodes_at(place, max(tested) + 1)}.intersection(tested)
            if not others or len(each) < len(there):
                yield from each
            elif _OUTLIER * worst.trial.share < others[0].trial.share:
                yield worst
            else:
                yield Suspect(tuple(sorted(there)), worst.trial, worst.fails_alone, place)
