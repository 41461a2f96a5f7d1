"""Trees that are too large to read whole after each change, and promotions of many batches."""

import pytest
from kazoo.security import make_acl, make_digest_acl

from fleet.deployment import Deployment
from harness import SOURCE


def small_files(prefix, count, text=b"1"):
    return {f"{prefix}{n}": text for n in range(count)}


def test_a_promotion_does_not_list_the_directory_for_each_batch(deployment):
    def listings(files):
        def count():
            return deployment.server.metrics()("paddock_requests_total", op="get_children")

        before = count()
        deployment.push(files, "--now")
        return count() - before

    # Some 40 files of this depth fill a batch.
    deep = "d/" * 20
    deployment.push(small_files(deep, 510), "--now")
    of_one_batch = listings(small_files(deep, 500))
    assert listings(small_files(deep, 300)) == of_one_batch > 0


def test_directories_are_emptied_and_refilled_across_batches(either_deployment):
    deep = "a/b/c/d/e/f/g/h/"
    before = small_files(f"gone/{deep}", 250) | small_files(f"kept/{deep}old", 250)
    after = small_files(f"kept/{deep}new", 150) | {"gone": b"now a file"}
    [agent] = either_deployment.hosts(1, before)
    zk = either_deployment.zk
    created = zk.exists(f"{SOURCE}/kept").czxid
    either_deployment.push(after)
    assert either_deployment.tree.leaves() == agent.files == after
    assert zk.exists(f"{SOURCE}/kept").czxid == created
    zk.set(f"{SOURCE}/gone", b"by hand")
    agent.wait_for_files(after | {"gone": b"by hand"})
    assert len(agent.reloads) == 3


def test_an_unreadable_child_that_sent_no_event_is_still_found(either_deployment):
    [agent] = either_deployment.hosts(1, files := small_files("", 300))
    both = either_deployment.zk.transaction()
    both.create(f"{SOURCE}/hidden", b"1", [make_digest_acl("ops", "secret", all=True)])
    both.create(f"{SOURCE}/shown", b"1")
    both.commit()
    agent.wait_for_log(f"{SOURCE}/hidden")
    assert agent.files == files


def test_one_file_of_many_with_recorded_acls_gets_its_own_back(deployment):
    deployment.push(files := small_files("", 5), "--now")
    acl = [make_acl("world", "anyone", read=True, write=True, admin=True)]
    for name in files:
        deployment.zk.set_acls(f"{SOURCE}/{name}", acl)
    deployment.push(small_files("", 4), "--now")
    deployment.push(files, "--now")
    assert deployment.zk.get_acls(f"{SOURCE}/4")[0] == acl


@pytest.mark.parametrize(
    ("file_sizes", "has_begun"),
    [([70_000], False), ([40_000, 40_001], True)],
    ids=["file", "batch"],
)
def test_a_push_that_exceeds_a_lowered_request_limit_says_so(rig, file_sizes, has_begun):
    server = rig.paddock({"jute.maxbuffer": 64_000})
    deployment = Deployment(rig, server)
    files = {f"{size}.conf": bytes(size) for size in file_sizes}
    assert "raise request_bytes or jute.maxbuffer" in deployment.push(files, "--now", exits=1)

    del server.settings["jute.maxbuffer"]
    server.restart()
    if has_begun:
        deployment.cli("rollout", "resume", SOURCE)
    else:
        deployment.push(files, "--now")
    deployment.cli("diff", deployment.folder(files), SOURCE)
