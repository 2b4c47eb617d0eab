"""The debrief page's picture of a cluster, as SVG: spines, leaves, and the nodes under them."""

from collections.abc import Iterator
from itertools import groupby

from npucli.drills.debrief.plots import picture, text
from npucli.drills.debrief.report_text import ROLES, fate, offset
from npucli.drills.debrief.spread import NodeTold, Spread

# In pixels: a node, the room around it, a switch's height, and a character of a label.
_WIDTH, _HEIGHT, _GAP, _SWITCH, _CHARACTER = 168, 42, 6, 22, 6.4
_LEAVES_IN_A_ROW = 6
_MOST_SPINES = 8


def draw(spread: Spread) -> str:
    leaves = [list(nodes) for _, nodes in groupby(spread.nodes, lambda node: node.leaf)]
    step, top = _WIDTH + 3 * _GAP, 3 * _SWITCH * bool(spread.spines)
    row_height = _SWITCH + len(leaves[0]) * (_HEIGHT + _GAP) + 3 * _GAP
    others = [name for name in spread.faulty if name.startswith("storage")]
    shared = sorted(spread.spines, key=lambda name: name not in spread.faulty)[:_MOST_SPINES]
    shared = [*sorted(shared, key=spread.spines.index), *others]
    top = top or 2 * _SWITCH * bool(others)
    width = step * min(_LEAVES_IN_A_ROW, max(2, len(leaves)))
    share = width / max(1, len(shared))
    wires, boxes = list[str](), list[str]()
    for number, name in enumerate(shared):
        size = min(_WIDTH * 0.6, share - _GAP)
        boxes.append(_switch(spread, name, (number + 0.5) * share - size / 2, 1, size))
    for number, nodes in enumerate(leaves):
        row, column = divmod(number, _LEAVES_IN_A_ROW)
        x, y = _GAP + column * step, top + 1 + row * row_height
        # Every leaf has its uplinks. Those of the first row stand for all.
        for place, spine in enumerate(shared if row == 0 else ()):
            look = "cut" if {spine, nodes[0].leaf} & {*spread.faulty} else "wire"
            path = f"M{(place + 0.5) * share:.0f} {_SWITCH + 1}L{x + _WIDTH / 2} {y}"
            wires += [f'<path class="{look}" d="{path}"/>'] * (spine in spread.spines)
        boxes.append(_switch(spread, nodes[0].leaf, x, y, _WIDTH))
        for place, node in enumerate(nodes):
            boxes += _node(spread, node, x, y + _SWITCH + _GAP + place * (_HEIGHT + _GAP))
    height = top + row_height * -(-len(leaves) // _LEAVES_IN_A_ROW)
    drawn = picture(width, height, "The cluster, and where the failure reached", [*wires, *boxes])
    roles = {node.role for node in spread.nodes} | {"cause"}
    keys = (
        f'<span class="key box {role}-node">{ROLES[role]}</span>' for role in ROLES if role in roles
    )
    return f"<div>{drawn}<p>{''.join(keys)}</p></div>"


def _fit(label: str, room: float) -> str:
    most = int(room / _CHARACTER)
    return text(label if len(label) <= most else label[: most - 1] + "…")


def _switch(spread: Spread, name: str, x: float, y: int, width: float) -> str:
    look = "fault" if name in spread.faulty else "switch"
    box = (
        f'<rect class="{look}" x="{x:.0f}" y="{y}" width="{width:.0f}" height="{_SWITCH}" rx="3"/>'
    )
    place = f'x="{x + width / 2:.0f}" y="{y + 15}" text-anchor="middle"'
    return f'{box}<text class="on-{look}" {place}>{text(name)}</text>'


def _node(spread: Spread, node: NodeTold, x: int, y: int) -> Iterator[str]:
    ink, left, right = "on-fault" if node.role == "cause" else "on-hurt", x + 7, x + _WIDTH - 7
    when = "" if node.offset_s is None else offset(node.offset_s)
    size = f'x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="3"'
    title = text(f"{node.name}, in {node.rack}: {ROLES[node.role]}; {fate(node)}")
    yield f'<rect class="{node.role}-node" {size}><title>{title}</title></rect>'
    yield f'<text class="{ink} strong" x="{left}" y="{y + 17}">{_fit(node.name, 100)}</text>'
    yield f'<text class="{ink}" x="{right}" y="{y + 17}" text-anchor="end">{when}</text>'
    rack = node.rack * (node.rack in spread.faulty)
    room = _WIDTH - 14 - len(rack) * _CHARACTER
    yield f'<text class="{ink}" x="{left}" y="{y + 33}">{_fit(fate(node), room)}</text>'
    yield f'<text class="blamed" x="{right}" y="{y + 33}" text-anchor="end">{rack}</text>'
