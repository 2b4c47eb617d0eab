"""Users' text on its way to a terminal or a spreadsheet, where it must stay text."""


def plain(text: str, *, lines: bool = False) -> str:
    """Write out control characters, so that a name cannot move the cursor or forge a row."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or (lines and c == "\n") else c.encode("unicode_escape").decode()
        for c in text
    )


def spreadsheet_cell(text: str) -> str:
    """Keep a spreadsheet from taking text for a formula."""
    return f"'{plain(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else plain(text)


def ranges(numbers: list[int]) -> str:
    """`[0, 1, 2, 5]` as `0-2,5`, which -i reads back."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def aimed(advice: str, devices: list[int]) -> str:
    """Put the devices into the commands that advice quotes, so that they can be pasted."""
    import re

    needing = r"repair (?:fan|link|optic|supply|card)|"
    needing += r"fw-load|fw rollback|diag|mem map|set mounted on|reset|isolate"
    return re.sub(f"`(npu (?:{needing}))`", rf"`\1 -i {ranges(devices)}`", advice)


def at_node(advice: str, node: str) -> str:
    """Put a node into the commands that advice quotes, where they are about one."""
    import re

    quoted = f"'{node}'" if "[" in node else node
    about_one = r"npu (?:[^`]* -i [^`]+|reboot|set [^`]+|mem list|repair board|"
    about_one += r"nodes (?:power \w+|clean|restart-service \S+))"
    return re.sub(f"`(?![^`]*--node)({about_one})`", rf"`\1 --node {quoted}`", advice)


def place_option(place: str) -> str:
    """The option that names a switch, a rack or the storage on the command line."""
    tier = place.partition("-")[0]
    return {"storage": "--storage", "rack": f"--rack {place}"}.get(tier, f"--switch {place}")


def at_place(advice: str, place: str) -> str:
    """Put a switch or a rack into the commands that advice quotes."""
    import re

    about_one = "npu (?:repair (?:switch|cooling|power)|fabric balance)"
    return re.sub(f"`({about_one})`", rf"`\1 {place_option(place)}`", advice)


def device_label(device: int, card: int, chip: int, bus_id: str | None) -> str:
    """Every name that a device goes by, since -i and npu-smi's -i are not the same number."""
    return f"device {device} (card {card}, chip {chip}{f', {bus_id}' if bus_id else ''})"


def counted(count: int, noun: str) -> str:
    """For a noun whose plural adds s or es."""
    ending = "es" if noun.endswith(("s", "ch", "sh", "x")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"
