"""Programs whose lists grow and shrink by the data: their own, the caller's and an object's, with aliases and exits."""

from differential.script import Script, indented
from differential.writer import Writer

_OWN = ["stack", "found", "window"]
_FIRST = ["[]", "[]", "[1, 2.5]", "[0] * 12", "[a[0]]", "list(range(11))"]
_GIVEN = ["[]", "values(m).tolist()", "list(values(m))", "[1, 2.5, np.float32(3), True]"]


def _list(g):
    return g.one_of(*_OWN, *_OWN[:2], "alias", "given", "box.log")


def _index(g, name):
    return g.one_of("0", "-1", "-1", f"len({name}) // 2", f"j % len({name})", f"-1 - int(v) % len({name})")


def _slice(g):
    return g.one_of("-3:", ":4", "1:", ":-1", "-3:-1", "j % 4:", ":int(v)", "2:1", ":")


def _number(g):
    name = _list(g)
    return g.one_of(
        *["v", "v", "x", "j", "i", "v + 1", "float(v) / 2", "int(v)", "np.float32(v)", "v > 0", "2", "0.5"] * 2,
        f"len({name})", f"({name}[{_index(g, name)}] if {name} else 0)", f"sum({name}[-3:])",
        f"{g.one_of('min', 'max')}({name}, default=1)", f"any(each > v for each in {name})",
        f"np.count_nonzero({name})",
    )  # fmt: skip


def _simple(g):
    name, other, number = _list(g), _list(g), _number(g)

    def unless_empty(line):
        return [f"if {name}:", *indented([line])] if g.chance(0.93) else [line]

    return g.one_of(
        *[[f"{name}.append({number})"]] * 7, [f"x = {number}"], ["j += 1"], [f"pairs.append((j, {number}))"],
        ["if pairs:", *indented([g.one_of("j, x = pairs.pop()", "x = pairs[-1][1]", "del pairs[0]")])],
        unless_empty(f"x = {name}.pop()"), unless_empty(f"x = {name}.pop({_index(g, name)})"),
        unless_empty(f"del {name}[{_index(g, name)}]"), unless_empty(f"{name}[{_index(g, name)}] = {number}"),
        [f"del {name}[{_slice(g)}]"], [f"{name}.extend(({number}, j))"], [f"{name}.extend({other}[-2:])"],
        [f"window = {g.one_of('window', name)}[{g.one_of(_slice(g), '::-2', '1::3')}]"],
        [g.one_of(f"{name}.clear()", "window = " + g.one_of("[]", f"list({name})", f"{name}.copy()", "[v]"))],
        [g.one_of(f"window = [each for each in {name} if each > v]", "stack, found = found, stack", "found += [x]")],
        ["if i == 3:", *indented([g.one_of(f"{name}.reverse()", f"{name}.insert(0, 4)", f"x = {name}.count(2)")])],
    )  # fmt: skip


def _test(g):
    name = _list(g)
    return g.one_of("v > 0", "v > 4", "v < x", "i % 3", f"len({name}) > 3", name, f"{name} and {name}[-1] > v")


def _statement(g, depth):
    name = _list(g)
    if depth and g.chance(0.4):
        leave = g.one_of("break", "continue", "return [stack, found]", "raise ValueError")
        lines = [f"if {_test(g)}:", *indented([leave] if g.chance(0.08) else _block(g, depth - 1))]
        return lines + ["else:", *indented(_block(g, depth - 1))] * g.chance(0.4)
    if depth and g.chance(0.15):
        items = g.one_of(name, name, f"reversed({name})", f"{name}[1:]")
        inside = g.one_of("x = max(x, each)", f"if each > v: {name}.pop()", f"if each == v: {name}.remove(each)")
        return g.one_of(
            [f"while {name} and {name}[-1] > v:", *indented([f"x = {name}.pop()"])],
            [f"for each in {items}:", *indented([inside, "j += 1"])],
        )
    return _simple(g)


def _block(g, depth):
    return [line for _ in range(g.one_of(1, 1, 2)) for line in _statement(g, depth)]


def generated(rng):
    g = Writer(rng)
    parts = [
        [f"if {g.one_of('v > 0', 'v < 5')}:", *indented(_block(g, 1))],
        *(_block(g, 2) for _ in range(g.one_of(0, 1))),
    ]
    rng.shuffle(parts)
    body = ["for i, v in enumerate(a):", *indented([line for part in parts for line in part])]
    body = ["print(end='')"] * g.chance(0.2) + body + [f"x = np.array({_list(g)})"] * g.chance(0.15)
    body = [f"x = np.count_nonzero({g.one_of('given', 'box.log')})"] * g.chance(0.2) + body
    log = g.one_of(*_GIVEN, "given")
    arguments = {"a": "values(n)", "given": g.one_of(*_GIVEN), "box": f"values.box(log={log})"}
    variables = {name: g.one_of(*_FIRST) for name in _OWN}
    variables |= {"alias": g.one_of("stack", "found", "given"), "pairs": "[]", "x": "0", "j": "0"}
    words = set(" ".join(body).translate(str.maketrans(".,:()[]", " " * 7)).split())
    n = g.one_of(5, 30, 30, 60)
    calls = tuple((n, g.one_of(0, 3, 20), 0) for _ in range(4))
    options = {"dtype": g.dtype, "leaves_at_polls": g.chance(0.15)}
    return Script(
        arguments, variables, (), tuple(body), tuple(name for name in variables if name in words), calls, options
    )
