"""Daemons that form a fleet through a real API server, with no kubelet: this writes the Service's EndpointSlice."""

import itertools
import os

from kubernetes import API
from stores import KEYS
from support import Cubby, eventually

numbers = itertools.count(1)


class Fleet:
    def __init__(self, plane, make_node, directory):
        self.plane, self.make_node, self.nodes = plane, make_node, []
        self.name = f"fleet-{next(numbers)}"
        self.account = plane.account(self.name, directory / "account")
        self.key = directory / "key"
        self.key.write_bytes(os.urandom(32))

    def add(self, more="", *, lease="3s", capacity=1000, key=None, evict_after="off"):
        node = self.make_node(joins=False)
        number = next(numbers)
        node.pod, node.address = f"pod-{number}", f"10.9.{1 + number // 200}.{1 + number % 200}"
        node.configure(f"""
api: {{listen: "{node.address}:7443"}}
ingress: {{listen: "{node.address}:7080"}}
remote: {{url: "{node.front.url}", endpoint: "{node.front.endpoint}", evict_after: {evict_after}}}
fleet: {{service: {self.name}, pod: {node.pod}, api: "{API}", account: {self.account}, lease: {lease},
        link: "{node.address}:7444", status: "{node.address}:7445", capacity: {capacity}}}
secrets_key_file: {key or self.key}
blanks: 1
{more}""")
        node.env |= KEYS
        self.nodes.append(node)
        self.publish()
        node("daemon", "start")
        node.id = node.json("remote status")["node"]
        return node

    def publish(self):
        endpoints = [{"addresses": [one.address], "targetRef": {"kind": "Pod", "name": one.pod}} for one in self.nodes]
        metadata = {"name": self.name, "labels": {"kubernetes.io/service-name": self.name}}
        kind = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
        self.plane.apply(kind | {"metadata": metadata, "endpoints": endpoints})

    def grow(self, count, *settings, **options):
        added = [self.add(*settings, **options) for _ in range(count)]
        for node in self.nodes:
            eventually(lambda node=node: len(node.json("fleet ls")) == len(self.nodes), "the nodes to meet")
        return added

    def holder(self, name, asker=None):
        node = (asker or self.nodes[0]).json("inspect", name)["remote"]["node"]
        return next(one for one in self.nodes if one.id == node)

    def other_than(self, node):
        return next(one for one in self.nodes if one is not node)


def client_of(node, token):
    client = Cubby(node.program, node.home.parent / "no-home", node.wrapper)
    client.env |= {"CUBBY_URL": f"http://{node.address}:7443", "CUBBY_API_KEY": token}
    return client
