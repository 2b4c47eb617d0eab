"""A job lies under as few leaves as any choice of the free nodes could give."""

import random
from itertools import combinations

from npucli.catalog.topology import Topology


def test_packing_is_as_tight_as_the_best_of_all_choices():
    chance = random.Random(0)
    for _ in range(200):
        topology = Topology(nodes_per_leaf=chance.randint(1, 4))
        nodes = chance.sample(range(14), chance.randint(3, 11))
        kept = chance.randint(0, 2)
        beside, free = nodes[:kept], nodes[kept:]
        wanted = chance.randint(1, len(free))

        def leaves(chosen, topology=topology, beside=beside):
            return len({topology.place_of("leaf", node) for node in (*chosen, *beside)})

        order = topology.packed(free, wanted, beside)
        assert sorted(order) == sorted(free)
        assert leaves(order[:wanted]) == min(map(leaves, combinations(free, wanted)))


def test_a_job_stays_in_one_super_pod_if_one_has_room():
    topology = Topology(nodes_per_pod=8)
    assert sorted(topology.packed([4, 5, 6, 7, 8, 9, 10, 12, 13], 5)[:5]) == [8, 9, 10, 12, 13]


def test_a_restart_takes_a_spare_for_a_drained_node_unless_the_nodes_were_named(make):
    npu = make(8)
    npu.ok("job start named --nodes 2 --node 'node-[0-1]'")
    npu.ok("job start placed --nodes 4")
    npu.ok("nodes drain --node node-1,node-5 --yes")
    assert npu.fails(5, "job restart named")["code"] == "node_cordoned"
    npu.ok("job restart placed")
    assert npu.job("placed")["nodes"] == ["node-4", "node-0", "node-6", "node-7"]
