"""Where things go in the debrief's picture of a cluster: spines, leaves, and their nodes."""

from itertools import groupby

from msgspec import Struct

from npucli.drills.debrief.spread import NodeTold, Spread

# In pixels: a node, the room around it, a switch's height, and a character of a label.
WIDTH, HEIGHT, _GAP, SWITCH, CHARACTER = 168, 42, 6, 22, 6.4
_LEAVES_IN_A_ROW = 6
_MOST_SPINES = 8


class Map(Struct):
    width: int
    height: int
    # Each with its path, and whether it is cut.
    wires: list[tuple[str, bool]] = []
    # Each with its x and y. A switch, or the storage, also has a width.
    switches: list[tuple[str, int, int, int]] = []
    nodes: list[tuple[NodeTold, int, int]] = []


def lay_out(spread: Spread) -> Map:
    leaves = [list(nodes) for _, nodes in groupby(spread.nodes, lambda node: node.leaf)]
    spines = sorted(spread.spines, key=lambda name: name not in spread.faulty)[:_MOST_SPINES]
    shared = [*sorted(spines, key=spread.spines.index), *spread.faulty_and_shared]
    step, top = WIDTH + 3 * _GAP, SWITCH * (3 if spines else 2 * bool(shared))
    row_height = SWITCH + len(leaves[0]) * (HEIGHT + _GAP) + 3 * _GAP
    rows, columns = -(-len(leaves) // _LEAVES_IN_A_ROW), min(_LEAVES_IN_A_ROW, max(2, len(leaves)))
    found = Map(step * columns, top + row_height * rows)
    share = found.width / max(1, len(shared))
    middles = {name: round((number + 0.5) * share) for number, name in enumerate(shared)}
    size = round(min(WIDTH * 0.6, share - _GAP))
    found.switches += [(name, middle - size // 2, 1, size) for name, middle in middles.items()]
    for number, nodes in enumerate(leaves):
        (row, column), leaf = divmod(number, _LEAVES_IN_A_ROW), nodes[0].leaf
        x, y = _GAP + column * step, top + 1 + row * row_height
        # Every leaf has its uplinks. Those of the first row stand for all.
        for spine in spines if row == 0 else ():
            path = f"M{middles[spine]} {SWITCH + 1}L{x + WIDTH // 2} {y}"
            found.wires.append((path, spine in spread.faulty or leaf in spread.faulty))
        found.switches.append((leaf, x, y, WIDTH))
        for place, node in enumerate(nodes):
            found.nodes.append((node, x, y + SWITCH + _GAP + place * (HEIGHT + _GAP)))
    return found
