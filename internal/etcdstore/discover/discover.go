// Package discover finds how a control-plane node reaches its etcd, by reading the node's files. It dials nothing.
//
// The API server's own settings are preferred, as they are right whatever was customised. Without
// them, as when its manifest has been moved aside to stop it, a distribution's usual paths are used.
package discover

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

var (
	// ErrNotFound means that this machine is not a control-plane node of any known distribution.
	ErrNotFound = errors.New("no control plane was found on this machine")
	// ErrAmbiguous means that more than one distribution has left its files.
	ErrAmbiguous = errors.New("this machine has the files of several control planes")
	// ErrSQLServer means that the cluster's data is in neither etcd nor SQLite, and that kine is not running.
	ErrSQLServer = errors.New("the cluster keeps its data in a database server behind kine, whose socket is missing: start the distribution's service")
)

// Node is what was found. Its paths can be opened as they are. A setting that was not found is empty.
type Node struct {
	Distribution string
	// Evidence is the file or folder that the settings come from.
	Evidence string

	Endpoints         []string
	CACert, Cert, Key string
	// Database is kine's SQLite file. Endpoints is then kine's socket, or empty if there is none.
	Database string

	Prefixes         []string
	EncryptionConfig string
	// Elsewhere lists the resources that the API server keeps in another etcd.
	Elsewhere []Override
}

// Override is one resource that is kept in another etcd.
type Override struct {
	// Resource is as kubectl names it: "events", "leases.coordination.k8s.io".
	Resource  string
	Endpoints []string
}

// Find looks at a node's files.
func Find(machine Host) (*Node, error) {
	var nodes []*Node
	// The distributions that use /etc/kubernetes have files in common, so only the first of them that matches counts.
	for _, family := range [][]finder{{talos, openShift, staticPod, kubespray, kubeadm, kops, rke1}, {k3s}, {rke2}, {k0s}, {microK8s}} {
		for _, find := range family {
			h := machine.open()
			node := find(h)
			if h.err != nil {
				return nil, h.err
			}
			if node != nil {
				nodes = append(nodes, node)
				break
			}
		}
	}
	switch len(nodes) {
	case 0:
		return nil, ErrNotFound
	case 1:
		return nodes[0], nil
	}
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = fmt.Sprintf("%s (%s)", node.Distribution, node.Evidence)
	}
	return nil, fmt.Errorf("%w: %s", ErrAmbiguous, strings.Join(names, " and "))
}

// A finder returns nil if the host is not of its kind.
type finder func(*host) *Node

// host reads a node's files by the node's own paths. It keeps the first failure other than an
// absence, so that a file that is broken or forbidden never leads to a guess.
type host struct {
	root  string
	files Files
	err   error
}

// path is where this process finds one of the node's files.
func (h *host) path(name string) string {
	if name == "" {
		return ""
	}
	return place.Join(h.root, name)
}

func (h *host) fail(name string, err error) {
	h.err = cmp.Or(h.err, fmt.Errorf("%s: %w", h.path(name), err))
}

// found reports whether a file system call succeeded, and keeps its error unless the file is merely absent.
func (h *host) found(err error) bool {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		h.err = cmp.Or(h.err, err)
	}
	return err == nil
}

func (h *host) has(name string) bool {
	return h.found(h.files.Stat(h.path(name)))
}

// first is the first of the names that exists, or "".
func (h *host) first(names ...string) string {
	for _, name := range names {
		if h.has(name) {
			return name
		}
	}
	return ""
}

func (h *host) read(name string) ([]byte, bool) {
	data, err := h.files.ReadFile(h.path(name))
	return data, h.found(err)
}

// list gives the node's paths of the entries of dir that match a pattern, in order.
func (h *host) list(dir, pattern string) []string {
	entries, err := h.files.ReadDir(h.path(dir))
	h.found(err)
	var names []string
	for _, entry := range entries {
		if matches, _ := filepath.Match(pattern, entry); matches {
			names = append(names, filepath.Join(dir, entry))
		}
	}
	return names
}

// node starts a result from an API server's flags. onHost turns a path as the API server sees it into the node's.
func (h *host) node(distribution, evidence string, f flags, onHost func(string) string) *Node {
	file := func(name string) string {
		if name == "" {
			return ""
		}
		return h.path(onHost(name))
	}
	node := &Node{
		Distribution: distribution, Evidence: h.path(evidence), Endpoints: f.list("etcd-servers"),
		CACert: file(f.last("etcd-cafile")), Cert: file(f.last("etcd-certfile")), Key: file(f.last("etcd-keyfile")),
		EncryptionConfig: file(cmp.Or(f.last("encryption-provider-config"), f.last("experimental-encryption-provider-config"))),
	}
	if prefix := f.last("etcd-prefix"); prefix != "" {
		node.Prefixes = []string{"/" + strings.TrimLeft(prefix, "/")}
	}
	for _, override := range f.list("etcd-servers-overrides") {
		what, servers, _ := strings.Cut(override, "#")
		group, resource, _ := strings.Cut(what, "/")
		node.Elsewhere = append(node.Elsewhere, Override{strings.TrimSuffix(resource+"."+group, "."), strings.Split(servers, ";")})
	}
	return node
}

func samePath(name string) string { return name }
