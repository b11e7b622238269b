"""Who can reach the nodes of clusters/aws.yaml, once Ray's own launcher has run against a mock of EC2."""

import os
import re
import socket

import boto3
import pytest
import yaml
from moto import mock_aws
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import hash_launch_conf, prepare_config

from tests.shared_data import ROOT

FILE, DOCS = (ROOT / "clusters/aws.yaml").read_text(), (ROOT / "CHANGELOG.md").read_text()
YOU = "203.0.113.7"  # reserved for examples
CLOSED = {("tcp", 22, f"{YOU}/32"), ("-1", None, "the group itself")}
WORLD = ("tcp", 22, "0.0.0.0/0")


@pytest.fixture
def ec2(tmp_path, monkeypatch):
    """A mock in this process. No real credential is found, and no socket can connect."""

    def refuse(*_, **__):
        pytest.fail("the test tried to use the network")

    for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, refuse)
    for name in [name for name in os.environ if name.startswith("AWS_") or name == "TEST_SERVER_MODE"]:
        monkeypatch.delenv(name)
    for name, value in {
        "HOME": str(tmp_path),  # Ray writes an ssh key there
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
    }.items():
        monkeypatch.setenv(name, value)
    with mock_aws():
        boto3.client("iam").create_instance_profile(InstanceProfileName="nodes")
        yield boto3.resource("ec2", "us-east-1")
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()


def follow(ec2, text, action, group=None):
    """Carry out the `aws ec2 ACTION` commands that a text shows."""
    commands = re.findall(rf"aws ec2 {action} (.*)", text.replace("YOUR_ADDRESS", YOU))
    assert commands
    for command in commands:
        flags = dict(re.findall(r"--(\S+) (\S+)", command))
        if action == "create-security-group":
            return ec2.create_security_group(GroupName=flags["group-name"], Description=flags["description"]).id
        rule = {"IpProtocol": flags["protocol"].replace("all", "-1")}
        if "port" in flags:
            rule |= {"FromPort": int(flags["port"]), "ToPort": int(flags["port"])}
        if "cidr" in flags:
            rule["IpRanges"] = [{"CidrIp": flags["cidr"]}]
        else:
            rule["UserIdGroupPairs"] = [{"GroupId": flags["source-group"].replace("$group", group)}]
        target = {"GroupId": group} if "group-id" in flags else {"GroupName": flags["group-name"]}
        getattr(ec2.meta.client, action.replace("-", "_"))(IpPermissions=[rule], **target)


def new_group(ec2):
    group = follow(ec2, FILE, "create-security-group")
    follow(ec2, FILE, "authorize-security-group-ingress", group)
    return group


def current_file(group):
    text = FILE.replace("YOUR_SECURITY_GROUP", group).replace("YOUR_INSTANCE_PROFILE", "nodes")
    return yaml.safe_load(text) | {"file_mounts": {}}


def released_file():
    """The file of 0.1.0, which left the group to Ray."""
    config = current_file("none")
    for node_type in config["available_node_types"].values():
        del node_type["node_config"]["SecurityGroupIds"]
    ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": f"{YOU}/32"}]}
    config["provider"]["security_group"] = {"GroupName": "perennial-aws", "IpPermissions": [ssh]}
    return config


def bootstrap(config):
    """What `ray up` does before it launches the head, less its slow look-up of the instance types' resources."""
    return AWSNodeProvider.bootstrap_config(prepare_config(config))


def admitted(groups):
    """(protocol, port, source) of every inbound rule."""
    return {
        (rule["IpProtocol"], None if rule["IpProtocol"] == "-1" else rule["FromPort"], source)
        for group in groups
        for rule in group.ip_permissions
        for source in [
            *(entry["CidrIp"] for entry in rule["IpRanges"]),
            *(entry["CidrIpv6"] for entry in rule["Ipv6Ranges"]),
            *("the group itself" if p["GroupId"] == group.id else p["GroupId"] for p in rule["UserIdGroupPairs"]),
        ]
    }


def admitted_by_nodes(ec2, config):
    """Launch a node of each type with Ray's provider, and read the groups that EC2 gave them."""
    provider = AWSNodeProvider(config["provider"] | {"cache_stopped_nodes": False}, config["cluster_name"])
    found = []
    for node_type in config["available_node_types"].values():
        (node,) = provider.create_node(node_type["node_config"], {}, 1).values()
        found.append(admitted(ec2.SecurityGroup(group["GroupId"]) for group in node.security_groups))
    return found


def test_the_nodes_admit_only_you_and_one_another(ec2):
    group = new_group(ec2)
    first = bootstrap(current_file(group))
    on_the_head = bootstrap({key: value for key, value in first.items() if key != "head_node"})
    second = bootstrap(current_file(group))
    for config in (first, on_the_head, second):
        assert admitted_by_nodes(ec2, config) == [CLOSED, CLOSED]
    assert WORLD not in admitted(ec2.security_groups.all())


def test_ray_does_not_open_a_group_whose_rules_were_forgotten(ec2):
    config = bootstrap(current_file(follow(ec2, FILE, "create-security-group")))
    assert admitted_by_nodes(ec2, config) == [set(), set()]


def test_the_released_file_opens_ssh_to_the_world_and_the_current_one_avoids_its_group(ec2):
    assert admitted_by_nodes(ec2, bootstrap(released_file())) == [CLOSED | {WORLD}] * 2
    assert admitted_by_nodes(ec2, bootstrap(current_file(new_group(ec2)))) == [CLOSED, CLOSED]


@pytest.mark.parametrize("text", [FILE, DOCS], ids=["header", "docs"])
def test_the_advice_closes_the_released_files_group_and_keeps_the_head(text, ec2):
    released = bootstrap(released_file())
    head = released["available_node_types"]["head"]["node_config"]
    follow(ec2, text, "revoke-security-group-ingress")
    current = bootstrap(current_file(*head["SecurityGroupIds"]))
    assert admitted_by_nodes(ec2, current) == [CLOSED, CLOSED]
    new_head = current["available_node_types"]["head"]["node_config"]
    assert hash_launch_conf(new_head, current["auth"]) == hash_launch_conf(head, released["auth"])
