"""A pytest plugin that has kazoo's own tests start Paddock where they would start ZooKeeper."""

import base64
import subprocess
from pathlib import Path
from types import SimpleNamespace

import jks
from kazoo.testing import common

from harness import program


def pem(label, der):
    return f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n"


def convert(file):
    store = jks.KeyStore.load(file, "apassword")
    blocks = [pem("CERTIFICATE", trusted.cert) for trusted in store.certs.values()]
    for own in store.private_keys.values():
        blocks += [pem("CERTIFICATE", der) for _, der in own.cert_chain]
        blocks += [pem("PRIVATE KEY", own.pkey_pkcs8)]
    file.write_text("".join(blocks))


def start_paddock(args):
    """JVM flags become keys of zoo.cfg, and keystores become PEM."""
    config = Path(args[-1])
    flags = [word[2:] + "\n" for word in args if word.startswith("-D")]
    config.write_text(config.read_text() + "".join(flags))
    for store in config.parent.glob("*.jks"):
        convert(store)
    return subprocess.Popen([program("paddock-server"), "--config", config])


common.subprocess = SimpleNamespace(Popen=start_paddock)
