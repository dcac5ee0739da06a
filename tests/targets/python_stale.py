"""Compressors take heap that SQLite has used, and leave its old pointers in their unused parts."""

import json
import sqlite3
import sys
import zlib

sessions = []
db = sqlite3.connect(":memory:")
db.execute("create table log(text)")
for number in range(300):
    sessions.append(zlib.compressobj())
    sessions[-1].compress(json.dumps({"id": number}).encode() * 200)
    db.execute("insert into log values(?)", ("x" * 20000,))
print(0, flush=True)
sys.stdin.read()
