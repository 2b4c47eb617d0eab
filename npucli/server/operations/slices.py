"""Cutting a chip into vNPUs. A chip that has any takes no job, and a vNPU itself runs none."""

from itertools import count

from npucli.catalog.slices import templates_of
from npucli.errors import BadInput, NotFound, NotReady, suggest
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.sip import admission
from npucli.sip.state import Slice

# The vendor's numbering: each chip has so many ids, counted from the first by its physical id.
_FIRST_ID, _IDS_PER_CHIP = 100, 16


class SliceOperations(Operations):
    subject = "slices"

    @operation(Role.OPERATOR)
    def create(self, device: Which, template: str, *, id: int | None = None) -> Slice:
        """Make a vNPU on an idle chip."""
        with self._change_node() as node:
            chip, known = node.select_one(device), templates_of(node.definition.chip)
            if template not in known:
                hint = f"{suggest(template, known)}It has: {', '.join(known) or 'none'}."
                raise NotFound("no_template", f"This chip has no template {template!r}.", hint)
            admission.require_state(node.sip, chip, "ready")
            admission.require_idle(node.sip, [chip], "End that work first.")
            slices = node.sip.devices[chip].slices
            cores = sum(known[name].ai_cores for name in (template, *(s.template for s in slices)))
            if cores > node.definition.chip.cores.ai_cores:
                raise NotReady("no_room", "Too few AI cores are free.", "Destroy a vNPU first.")
            first = _FIRST_ID + _IDS_PER_CHIP * node.definition.slots[chip].physical_id
            free = sorted({*range(first, first + _IDS_PER_CHIP)} - {each.id for each in slices})
            if id is not None and id not in free:
                hint = f"Give a free one from {first} to {first + _IDS_PER_CHIP - 1}."
                raise BadInput("bad_id", f"A vNPU of this chip cannot have the id {id}.", hint)
            group = next(n for n in count() if all(each.group != n for each in slices))
            slices.append(made := Slice(id or free[0], template, group))
            node.record(events.SliceCreated(made.id, template), [chip], f"made vNPU {made.id}")
            return made

    @operation(Role.OPERATOR)
    def destroy(self, device: Which, id: int) -> None:
        """Give a vNPU's cores back to its chip."""
        with self._change_node() as node:
            slices = node.sip.devices[chip := node.select_one(device)].slices
            if not (found := next((each for each in slices if each.id == id), None)):
                raise NotFound("no_such_vnpu", f"This chip has no vNPU {id}.", "See its list.")
            slices.remove(found)
            node.record(events.SliceDestroyed(id, found.template), [chip], f"destroyed vNPU {id}")
