"""Programs with dicts, sets, deques and heaps, with lists of lists and of arrays, and with arrays that grow.

Each has a few kinds of container, its own or the caller's. Every result is exact, and is compared down to its order.
"""

from differential.script import Script, indented, names_in
from differential.writer import Writer

_IMPORTS = ("import heapq", "from collections import Counter, defaultdict, deque")
_DEFAULTS = ("defaultdict(int)", "defaultdict(lambda: 1.5)", "Counter()")


def _number(g):
    return g.one_of("v", "v", "v", "x", "j", "i", "v + 1", "float(v) / 2", "w", "2", "0.5", "np.float32(w)")


def _key(g):
    whole = g.one_of("w", "w", "i % 7", "j % 5", "order[i]", "w + 1", "3", "w > 0", "np.int32(w)", "i * 37")
    if g.keys == "pairs":
        return f"({whole}, {g.one_of('w % 2', '1', 'i % 3')})"
    return whole if g.keys == "whole" else g.one_of("float(v)", "v / 2", "w % 4", "-0.0", "2.0")


def _if(test, *lines):
    return [f"if {test}:", *indented(lines)]


def _unless_empty(g, name, *lines):
    return _if(name, *lines) if g.chance(0.95) else list(lines)


def _dict(g):
    key, number = _key(g), _number(g)
    return g.one_of(
        *[[f"d[{key}] = {number}"], [f"d[{key}] = d.get({key}, 0) + 1"]] * 3, [f"x = d.get({key}, x)"],
        [*_if(f"{key} in d", f"d[{key}] += 1"), "else:", *indented([f"d[{key}] = 1"])], [f"x = d[{key}]"],
        [f"x = d.setdefault({key}, {number})"], [f"x = d.pop({key}, 0)"], _if(f"{key} in d", f"del d[{key}]"),
        [f"found = d.get({key})", *_if("found is not None", "x = found")], ["j += len(d)"],
        _if("i % 9 == 8", g.one_of("d.clear()", "d = {}", "d = d.copy()", "d = dict(d)")),
        _if("i % 5 == 4", "for k, each in d.items():", *indented([g.one_of("d[k] = each + 1", "x = each")])),
        _unless_empty(g, "d", g.one_of("x = max(d.values())", "x = d[min(d, key=d.get)]", "x = list(d.values())[-1]")),
    )  # fmt: skip


def _set(g):
    key = _key(g).replace("float(v)", "float(w)").replace("v / 2", "w / 2")  # a NaN's place depends on its address
    return g.one_of(
        *[[f"s.add({key})"]] * 4, [f"s.discard({key})"], _if(f"{key} in s", f"s.remove({key})", "j += 1"),
        _if(f"{key} not in s", f"s.add({key})", "j += len(s)"), [f"s.update([{key}, {key}])"],
        _if("i % 9 == 8", g.one_of("s.clear()", "s = set()", f"s = {{{key}}}", "s.pop()", "j += len(sorted(s))")),
    )  # fmt: skip


def _deque(g):
    number = _number(g)
    return g.one_of(
        *[[f"q.append({number})"]] * 3, [f"q.appendleft({number})"], [f"q.extend(({number}, j))"], ["q.reverse()"],
        *[_unless_empty(g, "q", f"x = {g.one_of('q.popleft()', 'q.pop()', 'q[0]', 'q[-1]', 'max(q)')}")] * 3,
        _unless_empty(g, "q", f"q[j % len(q)] = {number}"), _if(f"{number} in q", "j += q.count(w)"),
        ["for each in q:", *indented(["x = each"])], _if("w in q", "q.remove(w)"),
    )  # fmt: skip


def _heap(g):
    item = g.one_of(_number(g), "w") if g.keys == "floats" else f"({_number(g)}, {_key(g)})"
    keep = "x = " + ("{}" if g.keys == "floats" else "{}[0]")
    return g.one_of(
        *[[f"heapq.heappush(h, {item})"]] * 4, [keep.format(f"heapq.heappushpop(h, {item})")],
        *[_unless_empty(g, "h", keep.format(g.one_of("heapq.heappop(h)", f"heapq.heapreplace(h, {item})")))] * 2,
        [f"h.append({item})", "heapq.heapify(h)"],
        _unless_empty(g, "h", *_if(f"h[0] {g.one_of('<', '>=', '==')} {item}", "j += 1")),
        _if("i % 7 == 6", g.one_of("h.sort(key=lambda each: np.sum(each) > 2)", "h = sorted(h, key=lambda each: j)")),
        _if("i % 6 == 5", g.one_of("h.sort()", "h = sorted(h, reverse=True)", "h.reverse()", f"h.insert(w, {item})")),
    )  # fmt: skip


def _lists(g):
    some, number = g.one_of("groups[w % len(groups)]", "groups[-1]", "run", "by[w]"), _number(g)
    return g.one_of(
        *[[f"{some}.append({number})"]] * 5, _unless_empty(g, some, f"x = {some}.pop({g.one_of('', '0')})"),
        ["groups.append(run)", g.one_of("run = []", "run = [v]", "run = run[-2:]", "pass")], [f"run = {some}"],
        [f"groups.append({g.one_of('[v, w]', 'list(run)', 'run + [j]', '[0] * (i % 3)')})"], [f"j += len({some})"],
        _if("len(groups) > 3", g.one_of("groups.pop()", "groups[0] = groups[-1]")), [f"x = max({some}, default=1)"],
        [f"for each in {g.one_of(some, 'links[i]')}:", *indented(["x = each"])], [f"{some}.extend(run[:3])"],
    )  # fmt: skip


def _arrays(g):
    row = g.one_of("u.copy()", "u + v", "u + v", "u", "u", "p[i]", "np.array([v, w, 1])")
    return g.one_of(
        *[[f"{g.one_of('rows', 'rows', 'log')}.append({row})"]] * 5, *[["u = u * 0.5 + w"]] * 2,
        [g.one_of("u += 1", "u[0] = v", "j += 1")], [f"named[w] = {row}"], ["u = u - named.get(w, u)"],
        _unless_empty(g, "rows", g.one_of("u = rows.pop()", "u = u + rows[-1]", "x = rows[0][1]", "rows[-1][0] = 7")),
        _if("i == 20", "print(end='')", g.one_of("u *= 2", "pass")),
    )  # fmt: skip


def _views(g):
    some = g.one_of("rows[-1]", "rows[w % len(rows)]")
    return g.one_of(
        *[[f"rows.append({g.one_of('u + v', 'p[i] * 2', 'u.copy()')})"]] * 4, ["u = p[i] + 1", "rows.append(u)"],
        *[_unless_empty(g, "rows", g.one_of(f"{some}[0] = v", f"u = {some} + 1", f"each = {some}; each += 1"))] * 4,
        _unless_empty(g, "rows", f"u = {some}"), ["for each in rows:", *indented(["each[1] = w"])],
    )  # fmt: skip


def _growth(g):
    return g.one_of(
        *[["line = np.append(line, v)"], ["path = np.vstack((path, p[i]))"]] * 2, ["line = np.hstack([line, p[i]])"],
        ["path = np.concatenate([path, p[i : i + w % 3]])"], ["path = np.append(path, [p[i] + v], axis=0)"],
        _if("len(line)", g.one_of("x = line[-1]", "line[0] += 1", "line = line[1:]")), ["j += len(path)"],
        [g.one_of("before = line", "before = path[-1]", "path[-1] = v")],
    )  # fmt: skip


def _statement(g, depth):
    if depth and g.chance(0.4):
        test = g.one_of("v > 0", "v > 4", "v < x", "i % 3", "(w, 1) != (j, i % 2)", "w in (j, 2)")
        leave = g.one_of("break", "continue", "raise ValueError")
        lines = _if(test, *([leave] if g.chance(0.08) else _block(g, depth - 1)))
        return lines + ["else:", *indented(_block(g, depth - 1))] * g.chance(0.4)
    if depth and g.chance(0.15):
        items = g.one_of("(1, -2, 3)", "[w, 2, j % 4]", "order[i : i + 3].tolist()", "order[: w + 4].tolist()")
        return [f"for w in {items}:", *indented(_if("w != i % 4", *_block(g, depth - 1)))]
    return g.rng.choice(g.themes)(g)


def _block(g, depth):
    return [line for _ in range(g.one_of(1, 1, 2)) for line in _statement(g, depth)]


def generated(rng):
    g = Writer(rng)
    g.themes = rng.sample([_dict, _dict, _set, _deque, _heap, _lists, _arrays, _views, _growth], g.one_of(1, 1, 2))
    g.keys = g.one_of("whole", "whole", "pairs", "floats")
    first = "(k, 1)" if g.keys == "pairs" else "k"
    turn = [*_if(g.one_of("v > -5", "v < 5"), *_block(g, 1)), *_block(g, 1)]
    body = ["print(end='')"] * g.chance(0.15) + ["for i, v in enumerate(a):", *indented(["w = int(b[i])", *turn])]
    given = {
        "d": [f"{{{first}: k for k in range({{m}})}}", "{}", *_DEFAULTS],
        "s": [f"set([{first} for k in range({{m}})])", "set()"],
        "q": ["deque(range({m}))", "deque()", "deque([1.5], maxlen=4)"],
        "h": ["[]", "[]"],
    }  # fmt: skip
    arguments = {"a": "values(n)", "b": "values.indices(n) % 11 - 3", "order": "values.indices(n)", "p": "values(n, 3)"}
    arguments |= {"log": "[]", "links": "[[k, 2 * k][: k % 3] for k in range(n)]"}
    variables = {
        "x": "0", "j": "0", "run": "[]", "by": "defaultdict(list)", "rows": g.one_of("[]", "[]", "[p[0]]"),
        "groups": g.one_of("[[] for _ in range(3)]", "[[1], []]", "[[]] * 2"), "u": g.one_of("p[0] + 1", "p[1]"),
        "named": "{}", "line": g.one_of("np.zeros(0)", "a[:2] + 1", "a"), "path": g.one_of("p[:1] + 1", "p[:2]"),
        "before": "None",
    }  # fmt: skip
    for name, options in given.items():
        is_outside, made = g.chance(0.3), rng.choice(options)
        (arguments if is_outside else variables)[name] = made.replace("{m}", "m" if is_outside else g.one_of("1", "5"))
    used = [name for name in variables if name in names_in(body)]
    results = [name for name in used if name not in ("rows", "u", "named") or g.chance(0.4)]
    results += [g.one_of("np.array(rows)", "np.stack(rows, 1)", "len(rows)")] * ("rows" in used)
    n = g.one_of(12, 30, 30, 120)
    calls = tuple((n, g.one_of(0, 3, 20), 0) for _ in range(3))
    options = {"dtype": g.dtype, "special": g.is_float and g.chance(0.2), "leaves_at_polls": g.chance(0.15)}
    return Script(arguments, variables, _IMPORTS, tuple(body), tuple(results), calls, options | {"in_order": True})
