"""zkCli.sh, and the C client through its own shell."""

import re

from harness import require


def test_zkcli(rig, server, zk):
    script = """create /mytest znode_content
        get -s -w /mytest
        set /mytest changed
        create -s -e /mytest/e-
        create -c /mytest/box
        ls -R /mytest
        getAllChildrenNumber /mytest
        addauth digest alice:secret
        setAcl /mytest/box auth::cdrwa
        getAcl /mytest/box
        whoami
        sync /mytest
        setquota -n 10 /mytest
        listquota /mytest
        delquota /mytest
        delete /mytest
        create /doomed
        create /doomed/child
        deleteall /doomed
        quit
    """
    zkcli = require("/usr/share/zookeeper/bin/zkCli.sh", "zookeeper")
    done = rig.run(zkcli, "-server", server.address, input=script, check=False)
    for expected in [
        "Created /mytest\n",
        "znode_content\n",
        "dataLength = 13\n",
        "type:NodeDataChanged path:/mytest",
        "Created /mytest/e-0000000000\n",
        "\n/mytest/box\n",
        "'digest,'alice:",
        "digest: alice\n",
        "Sync is OK",
        "Output quota for /mytest count=10",
        "Node not empty: /mytest",
    ]:
        assert expected in done.stdout + done.stderr
    assert zk.get("/mytest")[0] == b"changed"
    assert zk.get_children("/mytest") == ["box"]
    assert not zk.exists("/doomed")


def use_c_client(rig, address):
    """Returns its shell, still running."""
    cli_mt = require("/usr/lib/zookeeper/bin/cli_mt", "zookeeper-bin")
    shell = rig.spawn("stdbuf", "-oL", cli_mt, address)
    shell.wait_for_log("Got a new session id")
    for command, answer in [
        ("create /c", "name = /c\n"),
        ("create +es /c/e-", "name = /c/e-0000000000"),
        ("set /c from-c", "version=1"),
        ("get /c", "from-c\n"),
        ("ls /c", "\te-0000000000"),
        ("delete /c", "rc = -111"),
    ]:
        shell.send(command)
        shell.wait_for_log(answer, timeout=20)
    return shell


def test_the_c_client(rig, server, zk):
    shell = use_c_client(rig, server.address)
    zk.set("/c", b"from-kazoo")
    shell.wait_for_log("Watcher CHANGED_EVENT")
    session = int(re.search(r"session id: (0x\w+)", shell.log)[1], 16)
    assert zk.exists("/c/e-0000000000").ephemeralOwner % 2**64 == session
