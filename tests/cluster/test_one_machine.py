"""`cluster.yaml` as it is shipped, and the faults of a disk."""

import pytest

from tests.cluster.user import User
from tests.commands import finish, wait_until

pytestmark = pytest.mark.soak


def test_the_unedited_file_serves_this_machine_and_a_full_or_read_only_storage_is_a_clear_stop(network, unbroken):
    host = network.add_host("alone")
    user, storage = User(host, unbroken), "/mnt/perennial/runs"
    host.run("sh", "-c", f"mkdir -p {storage} && mount -t tmpfs -o size=200m tmpfs {storage}")
    user.ray_up()
    listening = {
        line.split()[3].rpartition(":")[0] for line in host.run("ss", "-Hltn").splitlines() if ":22 " not in line
    }
    assert listening <= {"127.0.0.1", "[::ffff:127.0.0.1]"}

    def break_storage_at(task, how):
        host.hold_at(task, 3)
        command = user.start_sweep("s")
        wait_until(host.held, command)
        host.run("sh", "-c", how)
        host.release()
        output = finish(command, 1)
        assert "Traceback" not in output
        return output

    assert "No space left on device" in break_storage_at(1, f"cat /dev/zero > {storage}/filler || true")
    host.run("rm", f"{storage}/filler")
    output = break_storage_at(2, f"mount --bind -o ro {storage}/s {storage}/s")
    assert "resuming at task 1, step 2" in output
    assert "Read-only file system" in output
    host.run("umount", f"{storage}/s")

    output = finish(user.start_sweep("s"))
    assert "on the cluster perennial at 127.0.0.1" in output
    assert "resuming at task 2, step 2" in output
    user.assert_like_the_unbroken_sweep("s", host)
