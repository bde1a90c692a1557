package survey

import (
	"encoding/json"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// These patterns do not match the path of the kubelet's folder itself, which may be a link, or be mounted elsewhere in another process's view.
var (
	podMount     = regexp.MustCompile(`/pods/([^/]+)/(?:volumes/[^/]+/[^/]+(?:/mount)?|volume-subpaths/[^/]+/[^/]+/[^/]+)$`)
	deviceMount  = regexp.MustCompile(`/plugins/kubernetes\.io/csi/volumeDevices/(?:publish/[^/]+|[^/]+/dev)/([^/]+)$`)
	stagingMount = regexp.MustCompile(`/plugins/kubernetes\.io/csi/[^/]+/[^/]+/globalmount$`)
)

// mountTable is the mounts of one mount namespace, in the kernel's order.
type mountTable []*mountinfo.Info

func (s *survey) readMountTable(pid int) (mountTable, error) {
	file, err := os.Open(s.procPath(pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return mountinfo.GetMountsFromReader(file, nil)
}

// leftover is a mount that no pod needs any more.
type leftover struct {
	*mountinfo.Info
	// tail is its path inside the kubelet's folder.
	tail   string
	report *node.Mount
}

func (s *survey) readMounts() {
	viewer := 1
	if s.report.Kubelet != nil {
		viewer = s.report.Kubelet.PID // some distributions give it a mount namespace of its own
	}
	table, err := s.readMountTable(viewer)
	if err != nil {
		s.gap("the mounts: %v", err)
		return
	}
	published := map[string]bool{}
	for _, info := range table {
		match := podMount.FindStringSubmatch(info.Mountpoint)
		if match == nil {
			match = deviceMount.FindStringSubmatch(info.Mountpoint)
		}
		if match != nil {
			pod, mount := s.pod(match[1]), s.describeMount(info)
			pod.Mounts = append(pod.Mounts, mount)
			published[mount.UniqueName()] = true
		} else if stagingMount.MatchString(info.Mountpoint) {
			s.report.Staged = append(s.report.Staged, s.describeMount(info))
		}
	}
	var leftovers []leftover
	for _, pod := range s.pods {
		for i := range pod.Mounts {
			if s.seesContainers && pod.Ran && pod.Idle() {
				leftovers = append(leftovers, table.leftover(&pod.Mounts[i]))
			}
		}
	}
	for i, mount := range s.report.Staged {
		if mount.Handle != "" && !published[mount.UniqueName()] {
			leftovers = append(leftovers, table.leftover(&s.report.Staged[i]))
		}
	}
	if len(leftovers) > 0 {
		s.findHolders(leftovers)
	}
}

func (s *survey) describeMount(info *mountinfo.Info) node.Mount {
	mount := node.Mount{Path: info.Mountpoint, Type: info.FSType}
	if name := path.Base(mount.Path); name == "globalmount" || (name == "mount" && strings.Contains(mount.Path, "/kubernetes.io~csi/")) {
		// The kubelet keeps this file beside the mount, on its own disk. Without it the volume has no name.
		var volume struct{ DriverName, VolumeHandle string }
		content, _ := os.ReadFile(s.path(path.Dir(mount.Path), "vol_data.json"))
		_ = json.Unmarshal(content, &volume)
		mount.Driver, mount.Handle = volume.DriverName, volume.VolumeHandle
	}
	return mount
}

// leftover finds a mount in the table, and fills in its Submounts, deepest first.
func (t mountTable) leftover(mount *node.Mount) leftover {
	l := leftover{Info: t.containing(mount.Path), report: mount}
	for _, pattern := range []*regexp.Regexp{podMount, deviceMount, stagingMount} {
		l.tail += pattern.FindString(mount.Path)
	}
	for _, info := range t {
		if strings.HasPrefix(info.Mountpoint, mount.Path+"/") {
			mount.Submounts = append(mount.Submounts, info.Mountpoint)
		}
	}
	slices.Sort(mount.Submounts)
	slices.Reverse(mount.Submounts)
	return l
}

// containing finds the mount that a path lies on, or nil.
func (t mountTable) containing(path string) (found *mountinfo.Info) {
	for _, info := range t {
		inside := strings.HasPrefix(path+"/", strings.TrimSuffix(info.Mountpoint, "/")+"/")
		if inside && (found == nil || len(info.Mountpoint) >= len(found.Mountpoint)) {
			found = info
		}
	}
	return found
}

// copies maps the mounts in this table whose use blocks an unmount: each leftover itself, and those to which its
// unmount would propagate. A private copy, such as a container's own view of its volume, blocks nothing.
func (t mountTable) copies(leftovers []leftover) map[int]*node.Mount {
	found := map[int]*node.Mount{}
	for _, info := range t {
		for _, l := range leftovers {
			if info.ID == l.ID {
				found[info.ID] = l.report
			} else if found[info.ID] == nil && info.Major == l.Major && info.Minor == l.Minor && strings.HasSuffix(info.Mountpoint, l.tail) && t.receivesUnmounts(info.Parent) {
				found[info.ID] = l.report
			}
		}
	}
	return found
}

func (t mountTable) receivesUnmounts(id int) bool {
	return slices.ContainsFunc(t, func(info *mountinfo.Info) bool {
		return info.ID == id && (strings.Contains(info.Optional, "shared:") || strings.Contains(info.Optional, "master:"))
	})
}
