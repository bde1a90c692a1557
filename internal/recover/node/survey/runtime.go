package survey

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// place is where a runtime usually is. Only containerd has a folder of tasks.
type place struct{ socket, tasks string }

const taskFolder = "/io.containerd.runtime.v2.task/k8s.io"

var places = []place{
	{"/run/containerd/containerd.sock", "/run/containerd" + taskFolder},
	{"/run/k3s/containerd/containerd.sock", "/run/k3s/containerd" + taskFolder},
	{"/run/k0s/containerd.sock", "/run/k0s/containerd" + taskFolder},
	{"/run/crio/crio.sock", ""},
	{"/run/cri-dockerd.sock", ""},
}

func (s *survey) runtimePlaces() []place {
	if s.RuntimeSocket == "" {
		return slices.DeleteFunc(slices.Clone(places), func(p place) bool { return !s.exists(p.socket) && !s.hasTasks(p) })
	}
	// /var/run is a link to /run, which would lead out of the host's root.
	socket := strings.Replace(s.RuntimeSocket, "/var/run/", "/run/", 1)
	if i := slices.IndexFunc(places, func(p place) bool { return p.socket == socket }); i >= 0 {
		return places[i : i+1]
	}
	return []place{{socket: s.RuntimeSocket}}
}

func (s *survey) hasTasks(p place) bool { return p.tasks != "" && s.exists(p.tasks) }

// readRuntimes asks every runtime that there is, as the first might be one that the kubelet does not use.
func (s *survey) readRuntimes(ctx context.Context) {
	for _, p := range s.runtimePlaces() {
		runtime := node.Runtime{Socket: p.socket}
		var err error
		runtime.Version, err = s.askRuntime(ctx, p.socket)
		switch code := status.Code(err); {
		case err == nil:
		case code == codes.Unimplemented && !s.hasTasks(p):
			continue // such as Docker's containerd, which has CRI turned off
		case code == codes.Unimplemented:
			s.readTasks(p.tasks) // containerd before 1.6 has only an older CRI
		case errors.Is(err, fs.ErrPermission):
			s.gap("the containers, which takes root: %v", err)
		case s.hasTasks(p):
			runtime.Down = status.Convert(err).Message()
			s.readTasks(p.tasks)
		default:
			runtime.Down = status.Convert(err).Message()
			s.gap("the containers of the runtime at %s", p.socket)
		}
		s.report.Runtimes = append(s.report.Runtimes, runtime)
	}
	if len(s.report.Runtimes) == 0 {
		s.gap("the containers, as no runtime that speaks CRI was found")
	}
}

func (s *survey) askRuntime(ctx context.Context, socket string) (version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	// Dialling here keeps the cause, which gRPC would turn into text.
	link, err := new(net.Dialer).DialContext(ctx, "unix", s.path(socket))
	if err != nil {
		return "", err
	}
	defer func() { _ = link.Close() }()
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return link, nil }),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	client := cri.NewRuntimeServiceClient(conn)
	about, err := client.Version(ctx, &cri.VersionRequest{})
	if err == nil {
		err = s.listContainers(ctx, client)
	}
	if status.Code(err) == codes.DeadlineExceeded {
		err = errors.New("no answer in " + s.Timeout.String())
	}
	return strings.TrimSpace(about.GetRuntimeName() + " " + about.GetRuntimeVersion()), err
}

func (s *survey) listContainers(ctx context.Context, client cri.RuntimeServiceClient) error {
	sandboxes, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return err
	}
	for _, sandbox := range sandboxes.Items {
		if pod := s.labelled(sandbox.Labels); pod != nil {
			pod.SandboxReady = pod.SandboxReady || sandbox.State == cri.PodSandboxState_SANDBOX_READY
			source := sandbox.Annotations["kubernetes.io/config.source"]
			pod.Static = pod.Static || (source != "" && source != "api")
		}
	}
	containers, err := client.ListContainers(ctx, &cri.ListContainersRequest{})
	if err != nil {
		return err
	}
	for _, c := range containers.Containers {
		pod := s.labelled(c.Labels)
		if pod == nil {
			continue
		}
		pod.Ran = true
		if c.State == cri.ContainerState_CONTAINER_EXITED || c.State == cri.ContainerState_CONTAINER_CREATED {
			continue
		}
		details, err := client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: c.Id, Verbose: true})
		if status.Code(err) == codes.NotFound {
			continue
		} else if err != nil {
			return err
		}
		// Only the PID is decoded, as the rest of the info holds the container's environment. A runtime that gives no PID leaves it at 0.
		var info struct{ PID int }
		_ = json.Unmarshal([]byte(details.Info["info"]), &info)
		grace, _ := strconv.ParseInt(c.Annotations["io.kubernetes.pod.terminationGracePeriod"], 10, 64)
		s.addRunning(pod, node.Container{ID: c.Id, Name: c.Metadata.GetName(), PID: info.PID, Started: time.Unix(0, c.CreatedAt).UTC(), GraceSeconds: grace})
	}
	return nil
}

// labelled gives the pod that the labels of a sandbox or container name. It is nil if no kubelet made that.
func (s *survey) labelled(labels map[string]string) *node.Pod {
	uid := labels["io.kubernetes.pod.uid"]
	if uid == "" {
		return nil
	}
	pod := s.pod(uid)
	pod.Namespace, pod.Name = labels["io.kubernetes.pod.namespace"], labels["io.kubernetes.pod.name"]
	return pod
}

func (s *survey) addRunning(pod *node.Pod, container node.Container) {
	if !slices.ContainsFunc(pod.Running, func(c node.Container) bool { return c.ID == container.ID }) {
		container.Execs = s.processes.execs(container.PID)
		pod.Ran, pod.Running = true, append(pod.Running, container)
	}
}

// task is the part of a task's config.json that names it.
type task struct {
	Annotations struct {
		Type      string `json:"io.kubernetes.cri.container-type"`
		Name      string `json:"io.kubernetes.cri.container-name"`
		Sandbox   string `json:"io.kubernetes.cri.sandbox-id"`
		LogFolder string `json:"io.kubernetes.cri.sandbox-log-directory"`
	}
	id string
	// first is the task's init process, or nil if the task has ended.
	first *process
}

// readTasks finds containers without containerd, whose shims keep them running.
func (s *survey) readTasks(folder string) {
	entries, err := os.ReadDir(s.path(folder))
	if err != nil {
		s.gap("containerd's tasks: %v", err)
	}
	var containers []task
	pods := map[string]*node.Pod{}
	for _, entry := range entries {
		t, err := s.readTask(folder, entry.Name())
		namespace, name, uid := splitLogFolder(t.Annotations.LogFolder[strings.LastIndex(t.Annotations.LogFolder, "/")+1:])
		switch {
		case errors.Is(err, fs.ErrNotExist): // it has not started, or has just gone
		case err != nil:
			s.gap("containerd's task %s: %v", entry.Name(), err)
		case t.Annotations.Type == "sandbox" && uid != "":
			pod := s.pod(uid)
			pods[t.id] = pod
			pod.Namespace = namespace
			pod.Name = name
			pod.SandboxReady = pod.SandboxReady || t.first != nil
		case t.first != nil:
			containers = append(containers, t)
		}
	}
	for _, t := range containers {
		if pod := pods[t.Annotations.Sandbox]; pod != nil {
			s.addRunning(pod, node.Container{ID: t.id, Name: t.Annotations.Name, PID: t.first.PID, Started: t.first.Started})
		} else {
			s.gap("the pod of containerd's task %s, which runs as %s", t.id, t.first.Process)
		}
	}
}

func (s *survey) readTask(folder, id string) (task, error) {
	t, pidFile := task{id: id}, s.path(folder, id, "init.pid")
	config, configErr := os.ReadFile(s.path(folder, id, "config.json"))
	number, pidErr := os.ReadFile(pidFile)
	written, statErr := os.Stat(pidFile)
	if err := errors.Join(configErr, pidErr, statErr); err != nil {
		return t, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(number)))
	// A process that started long after the file was written is another one, which has reused the PID.
	if p := s.processes.find(pid); p != nil && p.Started.Sub(written.ModTime()) < time.Minute {
		t.first = p
	}
	return t, errors.Join(err, json.Unmarshal(config, &t))
}
