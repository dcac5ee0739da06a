"""Five programs, by name, that keep what they build. A last block makes their end their peak."""

import gc
import io
import sys


def arrays():
    import numpy
    grid = numpy.random.default_rng(1).random((1500, 1500))
    product = grid[:900] @ grid[:, :900]
    spectrum = numpy.fft.rfft(grid[:1200])
    order = numpy.argsort(grid[:700], axis=1)
    tiled = numpy.tile(grid[:500], (2, 2))
    return grid, product, spectrum, order, tiled


def tables():
    import pandas
    rows = pandas.DataFrame({"key": pandas.RangeIndex(1500000) % 1000, "value": 1.5})
    sums = rows.groupby("key")["value"].cumsum()
    both = pandas.concat([rows, rows[:700000]], ignore_index=True)
    ordered = rows[:1200000].sort_values("key")
    means = both["value"].rolling(5).mean()
    return rows, sums, both, ordered, means


def web():
    import flask
    app, kept = flask.Flask("shop"), []

    @app.post("/upload")
    def upload():
        kept.append(flask.request.get_data())
        kept.append(flask.render_template_string("{{ 'ab' * n }}", n=40000))
        kept.append(flask.jsonify(list(range(9000))))
        kept.append(bytearray(30000))
        return "x" * (20000 + len(kept))

    client = app.test_client()
    return kept, [client.post("/upload", data=b"u" * 120000).get_data() for _ in range(150)]


def database():
    import sqlite3
    base = sqlite3.connect(":memory:")
    base.execute("create table t(a, b)")
    base.executemany("insert into t values (?, ?)", ((n, f"{n:02000}") for n in range(4000)))
    base.execute("create index i on t(substr(b, 1500))")
    rows = base.execute("select b from t limit 3000").fetchall()
    image = base.serialize()
    dump = "".join(line for line in base.iterdump())[:4000000]
    return base, rows, image, dump


def codecs():
    import bz2
    import lzma
    import pickle
    import xml.etree.ElementTree as tree
    import zlib
    packers = [zlib.compressobj() for _ in range(40)]
    wide = lzma.LZMACompressor(preset=3)
    blocks = [bz2.BZ2Compressor() for _ in range(2)]
    texts = pickle.loads(pickle.dumps([f"{n:03000}" for n in range(2000)]))
    page = tree.parse(io.StringIO("<a>" + f"<b>{'t' * 4000}</b>" * 1000 + "</a>"))
    return packers, wide, blocks, texts, page, [each.text for each in page.getroot()]


result = globals()[sys.argv[1]]()
gc.collect()  # when that happens by itself depends on the profiler
last = bytearray(200 << 20)
