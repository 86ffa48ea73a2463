"""A one-node Kubernetes in a box, that runs deploy/kubernetes. dnsmasq stands in for CoreDNS."""

import json
import secrets
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from field.platforms.box import Box
from field.platforms.cluster import STOCK_IMAGE, Process, save_images
from field.platforms.packages import from_conda_forge, from_debian
from support.containers import Container
from support.engine import PATH, ROOT
from support.waiting import eventually

NAMESPACE = "jobs"
"""Not kubectl's default one, so a command that an alert advises has to name it."""
_NODE = "10.250.0.1"
_PAUSE = 'FROM redis:7\nENTRYPOINT ["sh", "-c", "trap exit TERM; sleep 9999999 & wait"]'
_SERVERS = {
    "redis": ("redis:7", ["redis-server", "--protected-mode", "no"]),
    "postgres": ("postgres:15", None),
    "producer": ("stalldog:local", ["python", "-m", "stalldog_example.producer", "--rate", "5"]),
}


class Pod(Container):
    def __init__(self, kubectl, name):
        self._kubectl, self.name = kubectl, name

    @property
    def log(self):
        return self._kubectl("logs", self.name, check=False)

    def exec(self, *command):
        return self._kubectl("exec", self.name, "--", *command)


class Kubernetes(ExitStack):
    def start(self, engine, image):
        parts = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
        programs = from_conda_forge("kubernetes", *parts, "etcd")
        self._debian = from_debian(
            "pod-network", "bookworm", "containernetworking-plugins", "dnsmasq-base", "libnftables1"
        )
        self.manager = box = self.enter_context(Box("node", {"PATH": f"{programs}/bin:{PATH}"}))
        self._folder, self._token = box.folder, secrets.token_hex(16)
        box.variables["KUBECONFIG"] = str(box.folder / "kubeconfig")
        box.run("ip", "link", "add", "node0", "up", "type", "bridge")
        box.run("ip", "address", "add", f"{_NODE}/24", "dev", "node0")
        box.run("ip", "route", "add", "default", "dev", "node0")  # It leads nowhere.

        engine.run("docker", "build", "--tag", "pause:local", "-", input=_PAUSE)
        save_images(engine, image, box.folder / "images.tar", "pause:local")
        self._start_containerd()
        self._start_control_plane()
        self._start_kubelet()
        self._start_dns()
        eventually(lambda: " Ready" in self._kubectl("get", "nodes"), 180, every_s=1)
        (node,) = self._get("nodes")
        self.title = f"Kubernetes {node['status']['nodeInfo']['kubeletVersion'][1:]}, one node"

    def deploy(self, *, attached):
        self._kubectl("create", "namespace", NAMESPACE)
        secret = ["redis-url=redis://redis:6379", "token=a-token"]
        secret += ["postgres-url=postgresql://postgres:example@postgres/postgres"]
        literals = [f"--from-literal={it}" for it in secret]
        self._kubectl("create", "secret", "generic", "stalldog", *literals)
        names = ["redis", "postgres", *([] if attached else ["producer"])]
        items = [self._state_volume(), *(it for name in names for it in _server(name))]
        whole = {"apiVersion": "v1", "kind": "List", "items": items}
        self._kubectl("apply", "--filename=-", input=json.dumps(whole))

        shipped = ROOT / "deploy/kubernetes"
        copy = shutil.copytree(shipped, self._folder / "deploy", dirs_exist_ok=True)
        if attached:
            _replace(copy / "kustomization.yaml", "- worker.yaml", "- attached-worker.yaml")
            _replace(copy / "attached-worker.yaml", "your-app:latest", STOCK_IMAGE)
        self._kubectl("apply", "--kustomize", copy)

    def remove(self):
        self._kubectl("delete", "namespace", NAMESPACE)

    def scale(self, service, replicas):
        self._kubectl("scale", f"deployment/{service}", f"--replicas={replicas}")

    def processes(self, service):
        tasks = self.manager.run("ctr", "--namespace=k8s.io", "tasks", "list").stdout.splitlines()
        pids = {id: pid for id, pid, state in map(str.split, tasks[1:]) if state == "RUNNING"}
        return [
            Process(pod["metadata"]["name"], id, self.manager, pids[id], pod["status"]["podIP"])
            for pod in self._get("pods", f"--selector=app.kubernetes.io/name={service}")
            for container in pod["status"].get("containerStatuses", ())
            if (id := container.get("containerID", "").removeprefix("containerd://")) in pids
        ]

    def program(self, service):
        """The service's first pod, once it runs."""
        process, *_ = eventually(lambda: self.processes(service), 180, every_s=1)
        return Pod(self._kubectl, process.name)

    def logs(self):
        pods = (Pod(self._kubectl, pod["metadata"]["name"]) for pod in self._get("pods"))
        logs = "".join(f"----- {pod.name}\n{pod.log[-8000:]}" for pod in pods)
        return self._kubectl("get", "pods") + self._kubectl("get", "events")[-4000:] + logs

    def _kubectl(self, *arguments, **options):
        return self.manager.run("kubectl", f"--namespace={NAMESPACE}", *arguments, **options).stdout

    def _get(self, *what):
        return json.loads(self._kubectl("get", *what, "--output=json"))["items"]

    def _write(self, name, content):
        (path := self._folder / name).parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _start_containerd(self):
        bridge = {"type": "bridge", "bridge": "pods0", "isGateway": True, "isDefaultGateway": True}
        bridge["ipam"] = {"type": "host-local", "subnet": "10.252.0.0/24"}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        settings = f"""
            version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "pause:local"
            restrict_oom_score_adj = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            cni.bin_dir = "{self._debian}/usr/lib/cni"
            cni.conf_dir = "{self._write("cni/pods.conflist", network).parent}"
        """
        box = self.manager
        box.serve("containerd", "containerd", "--config", self._write("containerd.toml", settings))
        eventually(lambda: box.run("ctr", "version", check=False).returncode == 0, every_s=0.5)
        box.run("ctr", "--namespace=k8s.io", "images", "import", self._folder / "images.tar")

    def _start_control_plane(self):
        box, token, key = self.manager, self._token, self._folder / "accounts.key"
        box.run("openssl", "genrsa", "-out", key, "2048")
        server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
        kubeconfig = {
            "current-context": "box",
            "contexts": [{"name": "box", "context": {"cluster": "box", "user": "admin"}}],
            "clusters": [{"name": "box", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
        client = f"--kubeconfig={self._write('kubeconfig', kubeconfig)}"
        box.serve("etcd", "etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync")
        box.serve(
            "api",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={_NODE}",
            "--service-cluster-ip-range=10.251.0.0/24",
            "--service-account-issuer=https://kubernetes.test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--token-auth-file={self._write('tokens', f'{token},admin,admin,system:masters')}",
            "--kubelet-preferred-address-types=InternalIP",
        )
        eventually(lambda: self._kubectl("get", "--raw=/readyz", check=False) == "ok", 240, 1)
        alone = (client, "--leader-elect=false", "--secure-port=0")
        own = (f"--service-account-private-key-file={key}", "--flex-volume-plugin-dir=/opt/flex")
        box.serve("controllers", "kube-controller-manager", *alone, *own)
        box.serve("scheduler", "kube-scheduler", *alone)

    def _start_kubelet(self):
        """Outside a user namespace it insists on changing the kernel's settings."""
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "featureGates": {"KubeletInUserNamespace": True},
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [_NODE],
            "clusterDomain": "cluster.local",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "maxOpenFiles": 20000,
            "makeIPTablesUtilChains": False,
            "volumePluginDir": "/opt/flex",
            # The machine's disk may be nearly full, and no image could be fetched again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
        }
        self.manager.serve(
            "kubelet",
            *("unshare", "--user", "--map-root-user", "kubelet", f"--node-ip={_NODE}"),
            f"--config={self._write('kubelet.json', settings)}",
            f"--kubeconfig={self._folder}/kubeconfig",
        )

    def _start_dns(self):
        hosts, pid_file = self._write("hosts", ""), "/run/dnsmasq.pid"
        (libraries,) = self._debian.glob("usr/lib/*-linux-gnu")
        self.manager.serve(
            "dnsmasq",
            self._debian / "usr/sbin/dnsmasq",
            *("--keep-in-foreground", "--conf-file=/dev/null", "--user=root", "--local=/#/"),
            *("--no-resolv", "--no-hosts", f"--addn-hosts={hosts}", f"--pid-file={pid_file}"),
            *("--bind-interfaces", f"--listen-address={_NODE}"),
            env={"LD_LIBRARY_PATH": str(libraries)},
        )
        script = Path(__file__).with_name("kubernetes_dns.py")
        self.manager.serve("dns", sys.executable, "-I", script, hosts, pid_file, self._token)

    def _state_volume(self):
        """A new one each time. The kubelet does not apply `fsGroup` to a host's folder."""
        name = f"state-{secrets.token_hex(3)}"
        self.manager.run("install", "-d", "-g", "10001", "-m", "2775", f"/var/lib/{name}")
        spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
        spec["hostPath"] = {"path": f"/var/lib/{name}"}
        return _object("v1", "PersistentVolume", name, spec)


def _server(name):
    labels, (image, command) = {"app.kubernetes.io/name": name}, _SERVERS[name]
    variables = {"POSTGRES_PASSWORD": "example", "REDIS_URL": "redis://redis:6379"}
    container = {"name": name, "image": image, "command": command}
    container["env"] = [{"name": key, "value": value} for key, value in variables.items()]
    pod = {"containers": [container], "automountServiceAccountToken": False}
    pod["terminationGracePeriodSeconds"] = 5
    template = {"metadata": {"labels": labels}, "spec": pod}
    workload = {"selector": {"matchLabels": labels}, "template": template}
    yield _object("apps/v1", "Deployment", name, workload)
    yield _object("v1", "Service", name, {"clusterIP": "None", "selector": labels})


def _object(version, kind, name, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
