"""Count in LMDB, with every key changed in each transaction: lmdb_counter.py DIR stage|write|check.

The writer prints each count once it is committed. The check prints the last.
"""
import itertools
import sys

import lmdb

KEYS = [b"%d" % i for i in range(500)]
store = lmdb.open(sys.argv[1], map_size=1 << 26)


def commit(count):
    with store.begin(write=True) as transaction:
        for key in KEYS:
            transaction.put(key, b"%100d" % count)


def last_count():
    with store.begin() as transaction:
        (count,) = {int(transaction.get(key)) for key in KEYS}
    return count


if sys.argv[2] == "stage":
    commit(0)
elif sys.argv[2] == "write":
    for count in itertools.count(last_count() + 1):
        commit(count)
        print(count, flush=True)
else:
    print(last_count())
