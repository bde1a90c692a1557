package discover

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const manifests = "/etc/kubernetes/manifests"

// decode reads the first document of a YAML or JSON file. It reports whether the file is there and sound.
func (h *host) decode(name string, into any) bool {
	data, ok := h.read(name)
	if !ok {
		return false
	}
	if err := yaml.Unmarshal(data, into); err != nil {
		h.fail(name, err)
		return false
	}
	return true
}

// container is the main container of a static pod.
type container struct {
	flags flags
	// mounts maps folders and files in the container to those on the node.
	mounts map[string]string
}

// container reads a manifest, and returns the first container that has the given name or the given flag.
func (h *host) container(manifest, name, flag string) *container {
	var pod corev1.Pod
	if manifest == "" || !h.decode(manifest, &pod) {
		return nil
	}
	for _, c := range pod.Spec.Containers {
		if f := parseFlags(commandLine(c)); c.Name == name || f[flag] != nil {
			return &container{flags: f, mounts: hostMounts(c, pod.Spec.Volumes)}
		}
	}
	h.fail(manifest, errors.New("it has no "+name+" container"))
	return nil
}

var variableReference = regexp.MustCompile(`\$\(\w+\)`)

// commandLine expands $(VARIABLE) as the kubelet does, and looks inside a script that is given to a shell.
func commandLine(c corev1.Container) []string {
	var words []string
	for _, word := range slices.Concat(c.Command, c.Args) {
		word = variableReference.ReplaceAllStringFunc(word, func(reference string) string {
			for _, variable := range slices.Backward(c.Env) {
				if reference == "$("+variable.Name+")" && variable.ValueFrom == nil {
					return variable.Value
				}
			}
			return reference
		})
		if script, err := shellquote.Split(word); err == nil && !strings.HasPrefix(word, "-") && strings.Contains(word, " --") {
			words = append(words, script...)
		} else {
			words = append(words, word)
		}
	}
	return words
}

func hostMounts(c corev1.Container, volumes []corev1.Volume) map[string]string {
	mounts := map[string]string{}
	for _, mount := range c.VolumeMounts {
		for _, volume := range volumes {
			if volume.Name == mount.Name && volume.HostPath != nil {
				mounts[path.Clean(mount.MountPath)] = path.Join(volume.HostPath.Path, mount.SubPath)
			}
		}
	}
	return mounts
}

// onHost turns a path in the container into the node's, by the deepest mount that holds it.
func (c *container) onHost(name string) string {
	name = path.Join("/", name)
	for dir := name; dir != "/"; dir = path.Dir(dir) {
		if source, mounted := c.mounts[dir]; mounted {
			return path.Join(source, name[len(dir):])
		}
	}
	return name
}

// apiServerPod reads the settings in an API server's manifest.
func (h *host) apiServerPod(distribution, manifest string) *Node {
	c := h.container(manifest, "kube-apiserver", "etcd-servers")
	if c == nil {
		return nil
	}
	node := h.node(distribution, manifest, c.flags, c.onHost)
	if len(node.Endpoints) == 0 {
		h.fail(manifest, errors.New("the API server has no --etcd-servers"))
	}
	if node.Prefixes == nil {
		node.Prefixes = []string{"/registry"}
	}
	return node
}
