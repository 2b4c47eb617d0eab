import pytest

from npucli.catalog.chips import load_chip
from npucli.errors import BadInput, TaskFailed
from npucli.interconnect import Fabric, Network, exchange, send_us

A2, A3 = load_chip("910B3"), load_chip("910_9392")
HUGE = 64 << 30
# What Huawei's tuning guide expects of a 200 Gb/s port, in bytes a microsecond.
PORT = 20e3


def across(kind, network, chip=A2, size=HUGE, ranks=8):
    return exchange(kind, size, chip, Fabric.typical(chip, ranks), network=network).time_us


def test_collectives_follow_their_textbook_traffic():
    size, fabric = 8 << 30, Fabric.typical(A2, 8)
    one_link_us = size / (A2.links.hccs_link_gb_s * 1e3 * A2.timing.link_efficiency)
    for algorithm, crossings in (("mesh", 2 / 8), ("ring", 2 * 7 / 8), ("tree", 2 * 3)):
        time_us = exchange("all_reduce", size, A2, fabric, algorithm).time_us
        assert time_us == pytest.approx(crossings * one_link_us, rel=0.01)
    assert exchange("all_reduce", size, A2, fabric).algorithm == "mesh"
    assert exchange("all_reduce", 1024, A2, fabric).algorithm == "tree"


def test_a_collective_goes_at_the_pace_of_its_worst_link():
    healthy = Fabric.typical(A2, 4)

    def time_us(gb_s):
        fabric = Fabric({**healthy.direct, (1, 2): gb_s}, healthy.port_gb_s)
        return exchange("all_reduce", 1 << 30, A2, fabric, "ring").time_us

    assert time_us(7) == pytest.approx(4 * time_us(28), rel=0.01)
    with pytest.raises(TaskFailed, match="down"):
        time_us(0)


@pytest.mark.parametrize("nodes", [2, 3, 16, 1250])
def test_each_port_carries_one_ranks_slice_out_and_back(nodes):
    added_us = across("all_reduce", Network(nodes)) - across("all_reduce", Network())
    assert added_us == pytest.approx(2 * (nodes - 1) / nodes * HUGE / 8 / PORT, rel=0.01)


def test_an_all_reduce_is_a_reduce_scatter_and_an_all_gather():
    halves = across("reduce_scatter", Network(4)) + across("all_gather", Network(4))
    assert across("all_reduce", Network(4)) == pytest.approx(halves, rel=0.001)


def test_the_slower_of_port_and_uplink_sets_the_pace():
    def time_us(**shares):
        return across("all_reduce", Network(4, **shares), ranks=1)

    assert time_us(port_share=0.25, uplink_share=0.5) == pytest.approx(4 * time_us(), rel=0.01)
    assert time_us(uplink_share=0.5) == pytest.approx(2 * time_us(), rel=0.01)
    with pytest.raises(TaskFailed, match="down"):
        time_us(port_share=0)


def test_a_super_pod_hides_dead_roce_until_a_job_leaves_it():
    inside = across("all_reduce", Network(4, port_share=0, pod_nodes=4), A3)
    assert inside < across("all_reduce", Network(4), A3)
    with pytest.raises(TaskFailed, match="down"):
        across("all_reduce", Network(4, port_share=0, pod_nodes=2), A3)


def test_all_to_all_and_send_are_bound_by_the_port():
    assert across("all_to_all", Network(4)) == pytest.approx(0.75 * HUGE / PORT, rel=0.01)
    assert send_us(HUGE, A2, Fabric.typical(A2, 1), Network(2)) == pytest.approx(HUGE / PORT, 0.01)


def test_a_chip_with_no_port_cannot_span_nodes():
    with pytest.raises(BadInput, match="no network port"):
        across("all_reduce", Network(2), load_chip("310P3"))
