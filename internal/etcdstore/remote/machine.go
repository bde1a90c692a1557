package remote

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// Machine is the control-plane node that leads to etcd.
type Machine struct {
	helper *helper
	node   *corev1.Node
	// ctx is that of the run, as discovery and dialling have none to give.
	ctx context.Context
	// listed is all that the helper has mounted, and true for a folder.
	listed map[string]bool
}

// Enter starts the first helper, once.
func (c *Cluster) Enter(ctx context.Context) (*Machine, error) {
	a, err := c.load()
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	m, err := c.enter(ctx, a)
	c.mutex.Unlock()
	if err != nil || m.listed != nil {
		return m, err
	}
	listed := map[string]bool{}
	for _, folder := range m.helper.folders {
		entries, err := m.helper.list(ctx, folder, deepest)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			listed[entry.Path] = entry.Folder
		}
	}
	m.listed = listed
	return m, nil
}

func (c *Cluster) enter(ctx context.Context, a *access) (_ *Machine, err error) {
	if c.machine != nil {
		return c.machine, nil
	}
	m := &Machine{ctx: ctx}
	if len(c.options.Nodes) > 0 {
		m.node, err = a.readyNode(ctx, c.options.Nodes[0])
	} else {
		m.node, err = a.chooseNode(ctx)
	}
	if err == nil {
		err = a.checkPermissions(ctx, c.options.Namespace, helperPermissions...)
	}
	if err != nil {
		return nil, err
	}
	c.sweep(ctx, a)
	if m.helper, err = c.startHelper(ctx, a, m.node.Name, settingsFolders(m.node)); err != nil {
		return nil, err
	}
	c.machine = m
	return m, nil
}

// Name is the Node's.
func (m *Machine) Name() string { return m.node.Name }

// Host is the node as discovery sees it: only the folders that hold settings.
func (m *Machine) Host() discover.Host {
	return discover.Host{Root: place.OnNode(m.Name(), ""), Files: settings{m}}
}

// OnEachNode gives a path of this node on each of those that were named.
func (m *Machine) OnEachNode(file string) []string {
	paths := []string{place.OnNode(m.Name(), file)}
	for _, node := range m.helper.cluster.options.Nodes {
		if other := place.OnNode(node, file); !slices.Contains(paths, other) {
			paths = append(paths, other)
		}
	}
	return paths
}

// ReadFile reads a small file at node://NODE/PATH into memory.
func (m *Machine) ReadFile(address string) ([]byte, error) {
	const largest = 16 << 20
	node, file := place.SplitNode(address)
	if node == "" {
		return nil, &fs.PathError{Op: "open", Path: address, Err: fs.ErrNotExist}
	}
	content, err := m.helper.cluster.Open(m.ctx, node, file, 0, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	return io.ReadAll(io.LimitReader(content, largest))
}

// settings answers from one listing, as discovery asks about dozens of files that are not there.
type settings struct{ *Machine }

func (s settings) Stat(address string) error {
	if _, found := s.listed[address]; !found {
		return &fs.PathError{Op: "stat", Path: address, Err: fs.ErrNotExist}
	}
	return nil
}

func (s settings) ReadFile(address string) ([]byte, error) {
	if err := s.Stat(address); err != nil {
		return nil, err
	}
	return s.Machine.ReadFile(address)
}

func (s settings) ReadDir(address string) (names []string, _ error) {
	for _, file := range slices.Sorted(maps.Keys(s.listed)) {
		if name, inside := strings.CutPrefix(file, address+"/"); inside && !strings.Contains(name, "/") {
			names = append(names, name)
		}
	}
	return names, s.Stat(address)
}

// CheckReaches fails unless what was discovered is an etcd with a member on this node.
func (m *Machine) CheckReaches(found *discover.Node) error {
	if found.Database != "" || slices.ContainsFunc(found.Endpoints, func(endpoint string) bool { return strings.HasPrefix(endpoint, "unix") }) {
		return fmt.Errorf("on %s, %w", m.Name(), ErrKine)
	}
	for _, endpoint := range found.Endpoints {
		address, err := url.Parse(endpoint)
		if err != nil {
			return err
		}
		isOwn := func(own corev1.NodeAddress) bool { return own.Address == address.Hostname() }
		if isLoopback(address.Hostname()) || address.Hostname() == m.Name() || slices.ContainsFunc(m.node.Status.Addresses, isOwn) {
			return nil
		}
	}
	return fmt.Errorf("%w: the API server on %s uses %s", ErrElsewhere, m.Name(), strings.Join(found.Endpoints, ", "))
}

// isLoopback is true of the addresses that a port-forward leads to.
func isLoopback(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || ip.Equal(net.IPv4(127, 0, 0, 1)) || ip.Equal(net.IPv6loopback)
}
