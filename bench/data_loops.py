"""The loops for Numba that `data_peers.py` times: the usual algorithm for each job, on one thread, in memory order.

Sums along a row may be reassociated, so that they run in vectors. Moving sums add and subtract, as the peers' do.
"""

import numpy as np
from numba import njit

summing = njit(fastmath={"reassoc", "nsz"}, error_model="numpy")
exact = njit(error_model="numpy")


@exact
def _scaled_moving_sum(x, width, scale):
    out, total = np.empty(len(x) - width + 1), x[: width - 1].sum()
    for i, item in enumerate(x[width - 1 :]):
        out[i] = (total + item) * scale
        total += item - x[i]
    return out


def moving_sum(x, width):
    return _scaled_moving_sum(x, width, 1.0)


def moving_mean(x, width):
    return _scaled_moving_sum(x, width, 1 / width)


@exact
def moving_nanmean(x, width):
    out, total, count = np.empty(len(x) - width + 1), np.nansum(x[: width - 1]), (~np.isnan(x[: width - 1])).sum()
    for i, new in enumerate(x[width - 1 :]):
        old = x[i]
        gained, lost = (new if new == new else 0.0), (old if old == old else 0.0)
        out[i] = (total + gained) / (count + (new == new))
        total += gained - lost
        count += int(new == new) - int(old == old)
    return out


@exact
def moving_std(x, width):
    out, mean, share = np.empty(len(x) - width + 1), x[:width].mean(), 1 / width
    squares = ((x[:width] - mean) ** 2).sum()
    out[0] = squares
    for i, new in enumerate(x[width:]):
        before, mean = mean, mean + (new - x[i]) * share
        squares += (new - x[i]) * (new - mean + x[i] - before)
        out[i + 1] = squares
    for i in range(len(out)):
        out[i] = np.sqrt(max(out[i], 0.0) * share)
    return out


@exact
def moving_max(x, width):
    """Join the maxima from each item to the end of its block, and from the start of the next."""
    out, tails = np.empty(len(x) - width + 1), np.empty(width)
    for start in range(0, len(out), width):
        block, part, largest = x[start:], out[start : start + width], -np.inf
        for k in range(width - 1, -1, -1):
            tails[k] = largest = max(largest, block[k])
        following, largest = block[width - 1 :], -np.inf
        for k in range(len(part)):
            largest = max(largest, following[k])
            part[k] = max(tails[k], largest)
    return out


@exact
def moving_median(x, width):
    """Keep the window sorted."""
    out, ordered = np.empty(len(x) - width + 1), np.sort(x[:width])
    for i in range(len(out)):
        out[i] = (ordered[(width - 1) // 2] + ordered[width // 2]) / 2
        if i + width < len(x):
            at, new = np.searchsorted(ordered, x[i]), x[i + width]
            while at + 1 < width and ordered[at + 1] < new:
                ordered[at], at = ordered[at + 1], at + 1
            while at and ordered[at - 1] > new:
                ordered[at], at = ordered[at - 1], at - 1
            ordered[at] = new
    return out


def _by_rows(of_row, dtype=np.float64):
    @exact
    def each(x, *more):
        out = np.empty(len(x), dtype)
        for i in range(len(x)):
            out[i] = of_row(x[i], *more)
        return out

    return each


@summing
def _sum_and_count(row):
    total, count = 0.0, 0
    for k in range(len(row)):
        total += row[k] if row[k] == row[k] else 0.0
        count += row[k] == row[k]
    return total, count


@summing
def _sum(row):
    return _sum_and_count(row)[0]


@summing
def _mean(row):
    total, count = _sum_and_count(row)
    return total / count


@summing
def _std(row):
    total, count = _sum_and_count(row)
    mean, squares = total / count, 0.0
    for k in range(len(row)):
        squares += (row[k] - mean) ** 2 if row[k] == row[k] else 0.0
    return np.sqrt(squares / count)


@exact
def _argmax(row):
    largest, place = -np.inf, 0
    for k in range(len(row)):
        if row[k] > largest:
            largest, place = row[k], k
    return place


@exact
def _max(row):
    return row[_argmax(row)]


@exact
def _median(row):
    return np.nanmedian(row)


@exact
def _quantile(row, share):
    return np.nanquantile(row, share)


@exact
def _column_sums(x):
    totals = np.zeros(x.shape[1])
    for i in range(len(x)):
        for k in range(x.shape[1]):
            totals[k] += x[i, k] if x[i, k] == x[i, k] else 0.0
    return totals


@exact
def _column_means_and_counts(x):
    totals, counts = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for i in range(len(x)):
        for k in range(x.shape[1]):
            item = x[i, k]
            totals[k] += item if item == item else 0.0
            counts[k] += item == item
    return totals / counts, counts


@exact
def _column_stds(x):
    (means, counts), squares = _column_means_and_counts(x), np.zeros(x.shape[1])
    for i in range(len(x)):
        for k in range(x.shape[1]):
            square = (x[i, k] - means[k]) ** 2
            squares[k] += square if square == square else 0.0
    return np.sqrt(squares / counts)


@exact
def _column_maxima(x):
    largest = np.full(x.shape[1], -np.inf)
    for i in range(len(x)):
        for k in range(x.shape[1]):
            largest[k] = x[i, k] if x[i, k] > largest[k] else largest[k]
    return largest


@exact
def _column_argmaxima(x):
    largest, places = np.full(x.shape[1], -np.inf), np.zeros(x.shape[1], np.int64)
    for i in range(len(x)):
        for k in range(x.shape[1]):
            if x[i, k] > largest[k]:
                largest[k], places[k] = x[i, k], i
    return places


_row_medians, _row_quantiles = _by_rows(_median), _by_rows(_quantile)

# The loops along axis 0 and along axis 1.
SKIPPING = {
    "nansum": (_column_sums, _by_rows(_sum)),
    "nanmean": (lambda x: _column_means_and_counts(x)[0], _by_rows(_mean)),
    "nanstd": (_column_stds, _by_rows(_std)),
    "nanmax": (_column_maxima, _by_rows(_max)),
    "nanargmax": (_column_argmaxima, _by_rows(_argmax, np.int64)),
    "nanmedian": (lambda x: _row_medians(np.ascontiguousarray(x.T)), _row_medians),
    "nanquantile": (lambda x, share: _row_quantiles(np.ascontiguousarray(x.T), share), _row_quantiles),
}


@exact
def group_sum(labels, x, groups):
    totals = np.zeros(groups)
    for i in range(len(x)):
        totals[labels[i]] += x[i]
    return totals


@exact
def group_mean(labels, x, groups):
    totals, counts = np.zeros(groups), np.zeros(groups, np.int64)
    for i in range(len(x)):
        totals[labels[i]] += x[i]
        counts[labels[i]] += 1
    return totals / counts


@exact
def group_max(labels, x, groups):
    largest = np.full(groups, -np.inf)
    for i in range(len(x)):
        largest[labels[i]] = max(largest[labels[i]], x[i])
    return largest


@exact
def means_by_key(keys, x):
    """Number the keys in a dict, and sort only the distinct ones."""
    places, labels = {keys[0]: 0}, np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        place = places.get(keys[i], -1)
        if place < 0:
            place = places[keys[i]] = len(places)
        labels[i] = place
    return group_mean(labels, x, len(places))[np.argsort(np.array(list(places.keys())))]


@njit(error_model="numpy", inline="always")
def _bin(item, edges, scale):
    """Return the bin of an item within the edges, where NumPy puts it."""
    last = len(edges) - 2
    at = min(int((item - edges[0]) * scale), last)
    return at - (item < edges[at]) + ((item >= edges[at + 1]) & (at < last))


@exact
def histogram(x, edges):
    counts, low, high = np.zeros(len(edges) - 1, np.int64), edges[0], edges[-1]
    for item in x:
        if low <= item <= high:
            counts[_bin(item, edges, len(counts) / (high - low))] += 1
    return counts


@exact
def histogram2d(x, y, edges):
    counts, low, high = np.zeros((len(edges) - 1, len(edges) - 1)), edges[0], edges[-1]
    scale = len(counts) / (high - low)
    for i in range(len(x)):
        if low <= x[i] <= high and low <= y[i] <= high:
            counts[_bin(x[i], edges, scale), _bin(y[i], edges, scale)] += 1
    return counts
