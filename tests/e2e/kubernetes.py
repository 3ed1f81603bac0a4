"""A real Kubernetes in a network of the tests' own: its API alone, or all of it, with one machine."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from clients import TOOLS, tool
from stores import KEYS, Apart
from support import PATIENCE, ROOT, SYSTEM_PATH, eventually
from world import OWN, make_certificate

API = f"https://{OWN}:6443"
BIN = TOOLS / "kubernetes/bin"


class ControlPlane:
    """etcd and the API server."""

    def __init__(self, world, directory):
        tool("kubernetes/bin/kube-apiserver")
        self.world, self.directory, self.parts = world, directory, []
        directory.mkdir()
        self.certificate, key = make_certificate(directory, "api", [OWN, "10.96.0.1"])
        subprocess.run(["openssl", "genrsa", "-out", directory / "accounts.key"], check=True, capture_output=True)
        (directory / "tokens").write_text(f"{(token := os.urandom(16).hex())},admin,1,system:masters\n")
        self.config = directory / "kubeconfig"
        cluster = {"server": API, "certificate-authority": str(self.certificate)}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "it"}
        config["clusters"] = [{"name": "it", "cluster": cluster}]
        config["users"] = [{"name": "it", "user": {"token": token}}]
        config["contexts"] = [{"name": "it", "context": {"cluster": "it", "user": "it"}}]
        self.config.write_text(json.dumps(config))
        accounts = directory / "accounts.key"
        script = f"""
            mount -t tmpfs none /tmp
            {BIN}/etcd --data-dir /tmp/etcd --logger zap --log-level error &
            exec {BIN}/kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address {OWN} \
              --advertise-address {OWN} --tls-cert-file {self.certificate} --tls-private-key-file {key} \
              --token-auth-file {directory}/tokens --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 \
              --service-account-issuer {API} --service-account-key-file {accounts} --allow-privileged \
              --service-account-signing-key-file {accounts} --kubelet-preferred-address-types InternalIP
        """
        self.api = self.start("api", script)
        self.api.until(lambda: self.kubectl("get", "namespace", "default", check=False), "Kubernetes's API")

    def start(self, name, script):
        self.parts.append(Apart(self.world, self.directory / name, script))
        return self.parts[-1]

    def run(self, program, *arguments, check=True, **options):
        env = {"PATH": SYSTEM_PATH, "KUBECONFIG": str(self.config), "HOME": str(self.directory)}
        command = [*self.world.enter, BIN / program, *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE * 6, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def apply(self, thing):
        self.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=json.dumps(thing))

    def account(self, release, directory):
        """As a pod of the chart has it, with the chart's own role."""
        values = "image=none,key=none,bucket.url=none"
        roles = self.run(
            "helm", "template", release, ROOT / "deploy/chart", "--set", values, "-s", "templates/rbac.yaml"
        )
        self.kubectl("create", "--validate=false", "-f", "-", input=roles)
        directory.mkdir()
        (directory / "token").write_text(self.kubectl("create", "token", release))
        (directory / "namespace").write_text("default")
        shutil.copy(self.certificate, directory / "ca.crt")
        return directory

    def close(self):
        for part in reversed(self.parts):
            part.close()


def hierarchies():
    """The name, the type and options of the mount, and this process's own directory, of each cgroup hierarchy."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    for _, target, kind, options, *_ in map(str.split, Path("/proc/mounts").read_text().splitlines()):
        controllers = [name for name in own if kind == "cgroup" and set(name.split(",")) <= set(options.split(","))]
        if kind == "cgroup2" or controllers:
            chosen = "" if kind == "cgroup2" else controllers[0]
            yield target, f"-t {kind}" + (chosen and f" -o {chosen}"), Path(target + own[chosen])


class Cluster(ControlPlane):
    """Its kubelet sees only cgroups that are made for it, and stand-ins for the machine's settings."""

    def __init__(self, world, directory):
        super().__init__(world, directory)
        self.groups = []
        try:
            self.start_machine()
        except BaseException:
            self.close()
            raise

    def enter_cgroups(self):
        script = mounts = ""
        for target, options, own in hierarchies():
            self.groups.append(group := own / f"cubby-test-{os.getpid()}")
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if "cpuset" in options:
                    (group / name).write_text((own / name).read_text())
            script += f"echo $$ > {group}/cgroup.procs\n"
            mounts += f"mkdir -p {target}; mount {options} none {target}\n"
        return script, "umount -R /sys/fs/cgroup; mount -t tmpfs none /sys/fs/cgroup\n" + mounts

    def write_settings(self):
        kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        kubelet |= {"cgroupDriver": "cgroupfs", "failSwapOn": False, "protectKernelDefaults": True, "address": OWN}
        kubelet |= {"authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}}}
        kubelet |= {"authorization": {"mode": "AlwaysAllow"}, "evictionHard": {"memory.available": "0%"}}
        kubelet |= {"imageGCHighThresholdPercent": 100, "oomScoreAdj": 0, "resolvConf": ""}
        kubelet["containerRuntimeEndpoint"] = "unix:///run/containerd/containerd.sock"
        (self.directory / "kubelet.json").write_text(json.dumps(kubelet))
        ipam = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "hairpinMode": True, "ipam": ipam}
        (self.directory / "cni").mkdir()
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (self.directory / "cni/pods.conflist").write_text(json.dumps(network))
        (self.directory / "containerd.toml").write_text(f"""
            version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/pause:test"
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{self.directory}/cni"}}
        """)

    def write_pause_image(self):
        layer = self.directory / "layer.tar"
        with tarfile.open(layer, "w") as archive:
            archive.add(Path("/bin/busybox").resolve(), "busybox")
        digest = subprocess.check_output(["sha256sum", layer], text=True).split()[0]
        machine = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        config = {"os": "linux", "architecture": machine, "config": {"Entrypoint": ["/busybox", "sleep", "inf"]}}
        config["rootfs"] = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
        manifest = [{"Config": "config.json", "RepoTags": ["localhost/pause:test"], "Layers": ["layer.tar"]}]
        (self.directory / "config.json").write_text(json.dumps(config))
        (self.directory / "manifest.json").write_text(json.dumps(manifest))
        with tarfile.open(self.directory / "pause.tar", "w") as archive:
            for name in ("layer.tar", "config.json", "manifest.json"):
                archive.add(self.directory / name, name)

    def start_machine(self):
        self.write_settings()
        self.write_pause_image()
        here, config = self.directory, f"--kubeconfig {self.config}"
        joining, mounts = self.enter_cgroups()
        settings = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}
        settings |= {"kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000}
        stand_ins = "".join(
            f"echo {value} > /tmp/setting-{number}; mount --bind /tmp/setting-{number} /proc/sys/{name}\n"
            for number, (name, value) in enumerate(settings.items())
        )
        (here / "machine.sh").write_text(f"""
            {mounts}
            for part in vm kernel fs; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
            {stand_ins}
            for part in /run /var/lib /var/log /opt; do mkdir -p /tmp$part; mount --bind /tmp$part $part; done
            mount --make-rshared /
            ip route add 10.96.0.0/16 dev lo src {OWN}
            export PATH={TOOLS}:{BIN}:$PATH
            containerd --config {here}/containerd.toml &
            until ctr version >/dev/null 2>&1; do sleep 0.1; done
            for image in {here}/pause.tar {tool("pod.tar")}; do ctr -n k8s.io images import $image; done
            kube-controller-manager {config} --leader-elect=false --secure-port 0 --root-ca-file {self.certificate} \
              --service-account-private-key-file {here}/accounts.key --flex-volume-plugin-dir /tmp/volumes &
            kube-scheduler {config} --leader-elect=false --secure-port 0 &
            kube-proxy {config} --hostname-override machine --conntrack-max-per-core 0 --oom-score-adj 0 \
              --masquerade-all --healthz-bind-address 127.0.0.1:10256 &
            kubelet {config} --config {here}/kubelet.json --hostname-override machine --node-ip {OWN} \
              --volume-plugin-dir /tmp/volumes &
            wait
        """)
        self.machine = self.start("machine", f"{joining}exec unshare --cgroup sh -e {here}/machine.sh")
        self.machine.until(lambda: " Ready" in self.kubectl("get", "nodes"), "the kubelet")

    def install(self, release, front, *settings):
        def secret(name, values):
            data = {key: base64.b64encode(value).decode() for key, value in values.items()}
            self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})

        secret("fleet-key", {"key": os.urandom(32)})
        secret("bucket", {name: value.encode() for name, value in KEYS.items()})
        values = ["image=localhost/cubby:test", "key=fleet-key", "bucket.credentials=bucket", f"bucket.url={front.url}"]
        values += [f"bucket.endpoint={front.store.endpoint}", *settings]
        self.run("helm", "install", release, ROOT / "deploy/chart", "--set", ",".join(values))
        self.kubectl("rollout", "status", f"deployment/{release}", "--timeout=120s")

    def close(self):
        super().close()

        def is_cleared(group):
            for directory, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(directory)
            return not group.exists()

        for group in self.groups:
            eventually(lambda group=group: is_cleared(group), "the cluster's cgroups to empty")
